from slatepace.backtest.training import histories_of, repeat_rate
from slatepace.files.log import Log
from slatepace.schemas.inputs import Event


def clicks(user, start, has_ids):
    return [
        Event(event_id=n if has_ids else None, user_id=user, item_id=item, type="click", timestamp=start + n)
        for n, item in enumerate("abc")
    ]


def test_a_retry_is_no_repeat_use():
    once = clicks("ann", 0, True) + clicks("bob", 0, True)
    histories = histories_of(Log.of(once + clicks("ann", 50_000, True)), ["click"], 1e9)
    assert histories == histories_of(Log.of(once), ["click"], 1e9)
    assert [len(entries) for entries in histories.values()] == [3, 3]
    assert repeat_rate(histories) == 0


def test_events_without_ids_all_count():
    log = Log.of(clicks("ann", 0, False) + clicks("ann", 50_000, False))
    assert repeat_rate(histories_of(log, ["click"], 1e9)) == 1
