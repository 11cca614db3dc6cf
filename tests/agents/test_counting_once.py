"""Crashes between any two writes, and duplicates of every kind, leave the state of a clean run."""

import json
from itertools import islice

import numpy as np
import pytest

from slatepace.agents import router
from slatepace.agents.forgetting import MOST_TIMES
from slatepace.agents.group import MOST_GROUP_SUMS
from slatepace.agents.partition import Delivery, Origin, Partition
from slatepace.schemas.errors import SlatepaceError
from slatepace.schemas.inputs import Expire, Forget, Item, Request
from slatepace.state.records import User, decode, user_key
from slatepace.state.snapshot import Snapshot
from support.serving import NOW, event
from support.tables import differences, read_state


def writes_of(checkpoint, rng):
    """As the first release saved: items' sums, then people, then the ledger, each in any order."""
    stages = {"i": 0, "g": 1, "u": 1, "l": 2}
    return sorted(checkpoint.changes.items(), key=lambda pair: (stages[pair[0][0]], rng.random()))


def write(store, writes):
    for key, value in writes:
        store.pop(key, None) if value is None else store.update({key: value})


def run(messages, store=None, start=0):
    store = {} if store is None else store
    partition = Partition(0, Snapshot(), store)
    deliveries = [
        each if isinstance(each, Delivery) else Delivery(each, n) for n, each in enumerate(messages, start)
    ]
    partition.handle(deliveries)
    write(store, writes_of(partition.checkpoint(), np.random.default_rng(0)))
    return store


def traffic(rng):
    messages = []
    for number in range(400):
        user = [None, "ann", "bo", "cy"][rng.integers(4)]
        name = f"e{number}" if rng.random() < 0.7 else None
        kind = ["click", "impression", "like"][rng.integers(3)]
        messages.append(event(kind, f"i{rng.integers(12)}", 1000 - number, user, event_id=name))
        if user and rng.random() < 0.05:
            messages[-1] = Request(request_id=str(number), user_id=user, timestamp=NOW, events=messages[-1:])
    messages.insert(250, Forget(user_id="cy", timestamp=NOW - 751))
    return messages


@pytest.mark.parametrize("records_ahead", [0, 4])
@pytest.mark.parametrize("seed", range(12))
def test_a_crash_at_any_write_counts_each_event_once(seed, records_ahead):
    rng = np.random.default_rng(seed)
    messages, inbox = traffic(rng), []
    for offset, message in enumerate(messages):
        inbox.append((message, Origin("events:0", offset, NOW)))
        if rng.random() < 0.1:  # the router sends again after a restart
            inbox += inbox[-rng.integers(1, 6) :]
    deliveries = [Delivery(message, offset, origin) for offset, (message, origin) in enumerate(inbox)]
    store, committed, crashes = {}, 0, 0
    while committed < len(deliveries):
        partition, end = Partition(0, Snapshot(), store), committed + rng.integers(1, 120)
        answers, ahead = [], partition.prepare_checkpoint()
        for start in range(committed, end, 10):
            answers += partition.handle(deliveries[start : min(start + 10, end)])
            list(islice(ahead, records_ahead))
        assert len(answers) == sum(isinstance(each.message, Request) for each in deliveries[committed:end])
        writes = writes_of(partition.checkpoint(), rng)
        if rng.random() < 0.7:
            writes, crashes = writes[: rng.integers(len(writes) + 1)], crashes + 1
        else:
            committed = end
        write(store, writes)
    assert crashes
    assert differences(read_state([store]), read_state([run(messages)])) == []


def test_a_producers_retry_is_dropped_by_its_event_id():
    events = [event("click", "i0", 5, user, event_id="e") for user in ("ann", None)]
    assert differences(read_state([run(events * 3)]), read_state([run(events)])) == []
    assert read_state([run([event("click", "i0", 5)] * 2)])["users"]["ann"]["positives"] == 2


def test_a_topic_made_again_starts_its_offsets_afresh():
    origins = [Origin("events:0", 500, NOW), Origin("events:0", 0, NOW + 60), Origin("events:0", 0, NOW + 60)]
    store = run([Delivery(event("click", "i0", n), n, origin) for n, origin in enumerate(origins)])
    assert read_state([store])["users"]["ann"]["positives"] == 2


def test_forgetting_leaves_no_trace_and_bars_old_events():
    hers = [event("like", f"i{n}", 100 + n, "ann-secret", group="hers") for n in range(20)]
    store = run([*hers, event("like", "i1", 5, "bo"), Forget(user_id="ann-secret", timestamp=NOW), *hers])
    state = read_state([store])
    assert (list(state["users"]), list(state["groups"])) == (["bo"], ["activity:light"])
    assert not any(b"secret" in key.encode() + value or b"hers" in value for key, value in store.items())
    run([event("like", "i1", -1, "ann-secret")], store, start=100)
    assert read_state([store])["users"]["ann-secret"]["positives"] == 1


@pytest.mark.parametrize("kind", ["like", "impression", "return", "undo"])
@pytest.mark.parametrize("is_overtaken", [False, True])
def test_an_event_dated_ahead_does_not_bring_a_forgotten_user_back(kind, is_overtaken):
    ahead, new = event(kind, "i0", -120), event("like", "i1", -30)
    first = [(ahead, Origin("events:0", 0, NOW - 1)), (Forget(user_id="ann", timestamp=NOW), None)]
    sent = [*(reversed(first) if is_overtaken else first), (ahead, Origin("events:0", 1, NOW + 20))]
    store = run([Delivery(message, offset, origin) for offset, (message, origin) in enumerate(sent)])
    assert read_state([store])["users"] == {}
    run([Delivery(new, 3, Origin("events:0", 2, NOW + 30))], store)
    assert read_state([store])["users"]["ann"]["positives"] == 1


def test_more_events_dated_ahead_than_can_be_listed_are_all_barred():
    ahead = [event("like", "i0", -1 - number) for number in range(MOST_TIMES + 50)]
    sent = [*ahead, Forget(user_id="ann", timestamp=NOW), *ahead]
    times = [NOW - 1] * len(ahead) + [NOW] + [NOW + 3000] * len(ahead)
    deliveries = [Delivery(sent[n], n, Origin("events:0", n, time)) for n, time in enumerate(times)]
    assert read_state([run(deliveries)])["users"] == {}


def test_only_idle_users_expire():
    store = run(
        [event("like", "i0", 100, "ann"), event("like", "i0", 100, "bo"), event("like", "i0", 1, "cy")]
    )
    assert sorted(Partition(0, Snapshot(), store).idle_users(NOW - 50)) == ["ann", "bo"]
    expiries = [Expire(user_id=user, timestamp=NOW - 50) for user in ("ann", "bo")]
    run([event("like", "i1", 1, "bo"), *expiries], store, start=100)
    assert sorted(read_state([store])["users"]) == ["bo", "cy"]
    assert sum(key.startswith("u:") for key in store) == 2


def test_a_user_who_expires_after_being_encoded_ahead_is_deleted():
    partition = Partition(0, Snapshot(), {})
    for offset, message in enumerate([event("like", "i0", 100), Expire(user_id="ann", timestamp=NOW)]):
        partition.handle([Delivery(message, offset)])
        list(partition.prepare_checkpoint())
    assert partition.checkpoint().changes[user_key("ann")] is None


def test_a_record_of_another_format_is_refused():
    with pytest.raises(SlatepaceError, match="has format 2; this version reads 1"):
        decode(User, b"\x02\x80")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"timestamp": NOW + 7200}, "in the future"),
        ({"type": "clik"}, "type: Input should be"),
        ({"dwell_ms": -1}, "dwell_ms"),
    ],
)
def test_the_router_names_what_is_wrong(change, cause):
    fields = {"user_id": 7, "item_id": 8.0, "type": "click", "timestamp": NOW}
    assert router.check("events", json.dumps(fields).encode(), NOW).item_id == "8"
    with pytest.raises(SlatepaceError, match=cause):
        router.check("events", json.dumps(fields | change).encode(), NOW)


def test_an_item_updated_in_the_far_future_is_refused():
    with pytest.raises(SlatepaceError, match=r"updated_at: .* in the future"):
        router.check("items", b'{"item_id": "a", "updated_at": "2072-01-01"}', NOW)


@pytest.mark.parametrize(("updated_at", "is_listed"), [(4, False), (5, False), (6, True), (None, True)])
def test_a_late_copy_does_not_bring_a_withdrawn_item_back(updated_at, is_listed):
    snapshot = Snapshot()
    snapshot.put_item(Item(item_id="a", updated_at=5))
    for _ in range(2):
        snapshot.remove_item("a")
    snapshot.put_item(Item(item_id="a", updated_at=updated_at))
    assert (snapshot.catalogue.get("a") is not None) == is_listed


def test_an_items_record_stays_small_however_many_groups_there_are():
    events = [
        event("click", "i0", 5, f"u{number}", group=f"g{number}") for number in range(MOST_GROUP_SUMS + 50)
    ]
    state = read_state([run([*events, Forget(user_id=f"u{MOST_GROUP_SUMS}", timestamp=NOW)])])
    assert len(state["groups"]) == MOST_GROUP_SUMS
    assert state["items"]["i0"][0] == len(events)
