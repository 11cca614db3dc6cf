"""Finds a request's answer and pacing, on Kafka or in a replay's output."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from slatepace.ranking.explain import explain
from slatepace.schemas.errors import SlatepaceError
from slatepace.schemas.inputs import Item
from slatepace.schemas.outputs import Pacing, Recommendation

Reader = Callable[[str], Iterable[bytes]]


def _holding(text: str, lines: Iterable[bytes]) -> Iterable[bytes]:
    """Spares parsing the lines that cannot match."""
    quoted = json.dumps(text, ensure_ascii=False).encode(errors="replace")
    return (line for line in lines if quoted in line)


def _find(request_id: str, read: Reader, place: str) -> tuple[Recommendation, list[Pacing]]:
    answers = map(Recommendation.model_validate_json, _holding(request_id, read("recommendations")))
    answer = next((answer for answer in answers if answer.request_id == request_id), None)
    if answer is None:
        raise SlatepaceError(f"{place} holds no answer to the request {request_id!r}")
    # A request that was answered twice has two sets of pacing events; the first belongs to the first answer.
    placed = {(item.position, item.item_id) for item in answer.items}
    steps: dict[tuple[int, str], Pacing] = {}
    for step in map(Pacing.model_validate_json, _holding(request_id, read("pacing"))):
        if step.request_id == request_id and (step.position, step.item_id) in placed:
            steps.setdefault((step.position, step.item_id), step)
    return answer, list(steps.values())


def folder_lines(folder: Path, topic: str) -> Iterable[bytes]:
    """A topic's lines in a replay's output, or in a server's logs, which have a folder for each period."""
    for path in (*folder.glob(f"{topic}.jsonl"), *sorted(folder.glob(f"*/{topic}.jsonl"))):
        with path.open("rb") as lines:
            yield from lines


def explain_from_folder(request_id: str, folder: Path) -> str:
    return explain(*_find(request_id, partial(folder_lines, folder), str(folder)), {})


def explain_from_bus(request_id: str, broker: str | None, prefix: str | None, since: float | None) -> str:
    from slatepace.streams.kafka.reading import read_topic
    from slatepace.streams.kafka.settings import BusSettings

    settings = BusSettings.read(broker=broker, prefix=prefix)
    answer, pacing = _find(
        request_id, lambda topic: read_topic(settings, topic, since), settings.topic("recommendations")
    )
    items = map(Item.model_validate_json, read_topic(settings, "items"))
    return explain(answer, pacing, {item.item_id: item.title for item in items if item.title})
