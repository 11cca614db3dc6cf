"""Events that move in runs and columns leave what they would leave one at a time."""

import json
import random
from itertools import islice
from typing import get_args

import msgspec
import pytest
from pydantic import ValidationError

from slatepace.agents import group, preference
from slatepace.engine import processes
from slatepace.ranking.answer import Answer
from slatepace.schemas.events import EventRow, as_event, read_event
from slatepace.schemas.fields import DAY, EventType
from slatepace.schemas.inputs import Event, Forget, Item, Request
from slatepace.schemas.policy import Policy
from slatepace.streams.local import every_core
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


@pytest.mark.parametrize(("cores", "sums_together"), [(2, False), (3, True), (20, False)])
def test_copies_of_the_process_leave_what_one_would(cores, sums_together, monkeypatch):
    monkeypatch.setattr(every_core, "FEWEST_EVENTS", 1)
    monkeypatch.setattr(preference, "MOST_REACTIONS", 40)
    monkeypatch.setattr("slatepace.streams.local.pipeline.MOST_RECORDS_IN_USE", 30)
    monkeypatch.setattr("slatepace.streams.local.pipeline.MOST_QUEUED", 200)
    campaign = {"name": "c", "match": {"item_id": "i3"}, "impressions": 900, "ends_at": NOW + DAY}
    policy = Policy.model_validate({"campaign": [campaign | {"starts_at": NOW - 40 * DAY}]})
    messages, outcomes, reports = traffic(random.Random(cores), 30 * DAY), [], []
    messages.insert(5, event("click", "i1", -9000 * DAY))
    for number, user in enumerate(("ann", "bo", "cy", "u7")):
        messages.insert(1200 + 80 * number, Request(request_id=user, user_id=user, timestamp=NOW))
    for count in (1, cores):
        monkeypatch.setattr(processes, "core_count", lambda count=count: count)
        pipeline = Pipeline(policies=[policy], sums_together=sums_together)
        outputs = list(every_core.feed_on_every_core(pipeline, iter(messages), 1200, reports.append))
        pipeline.flush()
        answers = [each.recommendation for each in outputs if type(each) is Answer]
        outcomes.append(
            read_state(pipeline.stores)
            | {
                "outputs": [type(each).__name__ for each in outputs],
                "slates": [[item.item_id for item in each.items] for each in answers],
                "traffic": [msgspec.to_builtins(each.tables.traffic.counts) for each in pipeline.partitions],
                "active": [list(each.fronts.groups["*"].users) for each in pipeline.partitions],
            }
        )
    assert set(outcomes[0]["outputs"]) == {"DeadLetter", "Front", "Answer"} and reports[-1] == 1
    assert not differences(*outcomes)
