"""Events that move in runs and columns leave what they would leave one at a time."""

import json
import random
from itertools import islice
from typing import get_args

import msgspec
import pytest
from pydantic import ValidationError

from slatepace.agents import group, preference
from slatepace.engine.preference import totals
from slatepace.schemas.events import EventRow, as_event, read_event
from slatepace.schemas.fields import DAY, EventType
from slatepace.schemas.inputs import Event, Forget, Item
from slatepace.streams.local.pipeline import Pipeline
from support.per_event import expected_state
from support.serving import NOW, event
from support.tables import differences, read_state

KINDS = [kind for kind in get_args(EventType) if kind != "preference"] + ["impression", "click"] * 3


def traffic(rng, span):
    messages = []
    for number in range(1500):
        given = {
            "event_id": f"e{rng.randrange(number + 1) if rng.random() < 0.1 else number}",
            "dwell_ms": rng.uniform(0, 9000),
            "scroll_speed": rng.random(),
            "value": rng.uniform(0, 50),
            "request_id": "r",
        }
        fields = {name: value for name, value in given.items() if rng.random() < 0.3}
        user, item = rng.choice([None, "ann", "ann", "bo", "cy", f"u{number % 40}"]), f"i{rng.randrange(30)}"
        if user == "bo" and rng.random() < 0.1:
            fields["group"] = rng.choice(["north", "south"])
        ago = round(span * (1 - number / 1500 + rng.random() / 10), -1)
        messages.append(event(rng.choice(KINDS), item, ago, user, **fields))
        if rng.random() < 0.03:
            messages.append(Item(item_id=item, duration_ms=rng.choice([None, 4000, 8000]), title=str(number)))
        if number == 900:
            messages.append(
                Forget(
                    user_id="cy", timestamp=max(each.timestamp for each in messages if type(each) is Event)
                )
            )
    return messages


@pytest.mark.parametrize("seed", range(12))
def test_runs_of_any_length_leave_what_single_events_would(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(group, "MOST_NOTES", rng.choice([1, 30, 1000]))
    monkeypatch.setattr(totals, "MOST_ROWS", rng.choice([10, 30_000]))
    monkeypatch.setattr(preference, "MOST_REACTIONS", 40)
    monkeypatch.setattr(preference, "MOST_IMPRESSIONS", 25)
    messages, pipeline, start = traffic(rng, rng.choice([3000, 30 * DAY, 9000 * DAY])), Pipeline(), 0
    rows = [EventRow(**dict(m)) if type(m) is Event and rng.random() < 0.5 else m for m in messages]
    while start < len(rows):
        end = start + rng.choice([1, 2, 20, 600])
        assert list(pipeline.handle(rows[start:end])) == []
        partition = rng.choice(pipeline.partitions)
        match rng.randrange(4):
            case 0:
                pipeline.flush()
            case 1:
                partition.take_sums()
            case 2:
                # A save's preparation may be given up at any step.
                list(islice(partition.prepare_checkpoint(), rng.randrange(30)))
        start = end
    pipeline.flush()
    found, expected = read_state(pipeline.stores), expected_state(messages, pipeline.snapshot)
    for user_id, fields in expected["users"].items():
        found["users"][user_id] = {
            name: found["users"][user_id].get(name, type(value)()) for name, value in fields.items()
        }
    assert differences(found, expected) == []


def test_a_row_dated_far_ahead_is_refused():
    (letter,) = Pipeline().handle([EventRow(user_id="ann", item_id="a", type="click", timestamp=9e10)])
    assert "in the future" in letter.reason
    assert json.loads(letter.payload())["user_id"] == "ann"


ODD = [None, "", "a", "é" * 256, "a" * 257, 0, 1, 1.0, -1, 0.5, 1.5, True, "1", 100_000, 100_001, 1e11, -1e11]
ODD += [1e15, 2e15, -2e15, 10**30, float("nan"), "2020-01-01", "preference", [], {}, {"click": 1}, "\ud800"]


@pytest.mark.parametrize("field", [*Event.model_fields, "unknown"])
def test_the_quick_reader_agrees_with_the_model(field):
    assert EventRow.__struct_fields__ == tuple(Event.model_fields)
    usual = {"user_id": "ann", "item_id": "a", "type": "click", "timestamp": NOW}
    assert isinstance(read_event(json.dumps(usual).encode()), msgspec.Struct)

    def outcome(read, payload):
        try:
            return repr(dict(as_event(read(payload))))
        except ValidationError as error:
            return str(error)

    for fields in [
        {name: usual[name] for name in usual if name != field},
        *(usual | {field: odd} for odd in ODD),
    ]:
        payload = json.dumps(fields).encode()
        assert outcome(read_event, payload) == outcome(Event.model_validate_json, payload)
