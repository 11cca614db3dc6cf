"""On a clock that only sleeps and work move, so that nothing here is timed."""

import asyncio
from types import SimpleNamespace

import pytest

from slatepace.streams.kafka import throttle as module
from slatepace.streams.kafka.throttle import Throttle


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, meanwhile=lambda: None)

    async def sleep(seconds):
        clock.now += seconds + 1e-9
        clock.meanwhile()

    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(module, "asyncio", SimpleNamespace(sleep=sleep, Event=asyncio.Event))
    return clock


@pytest.mark.parametrize(
    ("round_seconds", "goes_on", "waited"), [(0.01, True, 0), (0.2, False, module.LASTS), (0.2, True, 5)]
)
def test_work_waits_out_slow_rounds_but_not_for_ever(clock, round_seconds, goes_on, waited):
    throttle = Throttle()
    throttle.note_answers(clock.now - round_seconds)
    if goes_on:
        clock.meanwhile = lambda: throttle.note_answers(clock.now - round_seconds)
    asyncio.run(throttle.give_way(5))
    assert clock.now - 100 == pytest.approx(waited, abs=1e-6)


def test_every_step_is_taken_and_few_between_two_pauses(clock):
    taken, pauses = [], []
    clock.meanwhile = lambda: pauses.append(len(taken))

    def steps():
        for number in range(12):
            clock.now += 0.3 * module.SLICE
            yield number

    async def run():
        async for number in Throttle().in_slices(steps()):
            taken.append(number)

    asyncio.run(run())
    assert (taken, pauses) == (list(range(12)), [3, 7, 11])


@pytest.mark.parametrize(("longest", "order"), [(60, ["round", "work"]), (0.001, ["work", "round"])])
def test_work_waits_for_the_end_of_a_round_unless_that_is_slow(monkeypatch, longest, order):
    monkeypatch.setattr(module, "SLOW_ROUND", longest)
    throttle, done = Throttle(), []

    async def work():
        await throttle.give_way(60)
        done.append("work")

    async def run():
        with throttle.round_of_requests():
            working = asyncio.create_task(work())
            await asyncio.wait([working], timeout=0.05 if longest > 1 else 60)
            done.append("round")
        await working

    asyncio.run(run())
    assert done == order
