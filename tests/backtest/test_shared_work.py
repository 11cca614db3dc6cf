"""Work that a backtest shares, looks up or spreads over cores, against doing it the plain way."""

import os
import random
import subprocess
import sys

import pytest

from slatepace.backtest.visits import VisitSettings, logged_requests, session_starts, with_outcomes
from slatepace.backtest.what_if import page_again, relevance_only, without_objectives
from slatepace.engine import cores, processes
from slatepace.files.log import Log
from slatepace.ranking.rank import rank
from slatepace.schemas.errors import SettingsError
from slatepace.schemas.inputs import Request
from slatepace.streams.local.pipeline import Pipeline
from support.serving import NOW, Shop, event, model_of

USERS = ["ann", "o'brien", 'q"\\', "7", "é", None]


def use_cores(monkeypatch, count):
    for module in (cores, processes):
        monkeypatch.setattr(module, "core_count", lambda: count)


def test_results_do_not_depend_on_the_number_of_cores(simulated, monkeypatch):
    results = []
    for count in (1, 3):
        use_cores(monkeypatch, count)
        results.append(simulated.backtest(max_requests=120).results)
    assert results[0].comparison and results[0].front
    assert results[0].model_dump_json() == results[1].model_dump_json()


def test_work_goes_to_other_processes_and_its_errors_come_back(monkeypatch):
    def work(number):
        if number == 3:
            raise SettingsError("three")
        return number, os.getpid() == parent

    use_cores(monkeypatch, 2)
    parent, results = os.getpid(), processes.in_processes(work, range(5))
    assert [next(results) for _ in range(3)] == [(0, False), (1, False), (2, False)]
    with pytest.raises(SettingsError, match="three"):
        next(results)


def test_no_process_outlives_a_killed_parent():
    script = """if True:
        import time
        from slatepace.engine import processes
        processes.core_count = lambda: 2
        list(processes.in_processes(lambda _: (print(flush=True), time.sleep(200)), range(2)))"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.read(2) == b"\n\n"
        parent.kill()
        # The pipe ends when the last process that holds it does.
        assert parent.communicate(timeout=60)[0] == b""


@pytest.mark.parametrize("seed", range(4))
def test_sessions_and_outcomes_are_those_of_a_pass_over_every_event(seed):
    rng, types = random.Random(seed), ["click", "skip", "impression"]
    asked = {str(n): (rng.choice(USERS), NOW + rng.randrange(300)) for n in range(40)}
    requests = [Request(request_id=name, user_id=user, timestamp=at) for name, (user, at) in asked.items()]
    events = [
        event(
            rng.choice(types),
            rng.choice("abcdef"),
            -rng.randrange(300),
            rng.choice(USERS),
            request_id=rng.choice([None, "unlogged", rng.choice(list(asked))]),
        )
        for _ in range(250)
    ]
    log, since, until = Log.of([*events, *requests]), NOW + 20, NOW + 280
    settings = VisitSettings(session_gap=8, window=15)

    moments = {(each.user_id, each.timestamp) for each in events if each.user_id}
    starts = list(session_starts(log, since, until, settings))
    assert sorted((visit.user, visit.time) for visit in starts) == sorted(
        (user, at)
        for user, at in moments
        if since <= at < until and not any((user, at - ago) in moments for ago in range(1, 9))
    )

    both = [*starts, *logged_requests(log, since, until, settings)]
    assert len(both) - len(starts) == sum(since <= at < until for _, at in asked.values())
    for visit in with_outcomes(log, both, ["click"], settings, until):
        name, user = visit.request.request_id, visit.request.user_id
        clicks = [e for e in events if e.type == "click" and e.timestamp < until]
        own = [e for e in clicks if (e.user_id == user if user else e.request_id == name)]
        assert visit.is_returning == any(each.timestamp < visit.time for each in own)
        assert set(visit.taken) == {
            each.item_id
            for each in own
            if 0 <= each.timestamp - visit.time <= 15
            and (name not in asked or each.request_id in (name, None, "unlogged"))
        }


def test_a_slate_from_the_served_ones_scores_is_the_one_ranked_afresh():
    policy = """feedback = 1
        exclude = [{ name = "long", match = { minutes = { gt = 37 } }, when = { age = 9 } }]
        [[quota]]\nname = "indie"\nmatch = { tags = "indie" }\nmin_share = 0.5
        [[quota]]\nname = "one"\nper = "categories"\nmax_count = 1\nhard = true"""
    shop = Shop(policy, model_of(40), builds_fronts=True)
    shop.send(*(event("click", f"i{n}", 100 - n) for n in (3, 17, 31)))
    shop.ask()
    slates = set()
    for age in (9, 40):
        request = Request(request_id="r", user_id="ann", timestamp=NOW, k=8, context={"age": age})
        served = shop.pipeline.partition_of(request).preview(request).slate
        query = served.query
        queries = [query._replace(without=[rule]) for rule in query.policy.rules]
        queries += [
            query._replace(variant=query.variant.derived(f)) for f in (relevance_only, without_objectives)
        ]
        for each in queries:
            (again,), (afresh,) = page_again([served], [each], shop.snapshot), rank([each], shop.snapshot)
            ids = again.candidates.ids_at(again.pool.items[again.decoded.rows])
            assert ids == [item.item_id for item in afresh.answer.recommendation.items]
            assert again.decoded.relevance == pytest.approx(afresh.slate.decoded.relevance)
            slates.add(tuple(ids))
    assert len(slates) >= 4


def test_sums_kept_together_give_the_same_slates(simulated, monkeypatch):
    def slates(**settings):
        pipeline = Pipeline(policies=[simulated.policy], **settings)
        answers = pipeline.feed([*simulated.items, *simulated.messages[:3000]])
        found = [each.recommendation for each in answers if hasattr(each, "recommendation")]
        return [([item.item_id for item in each.items], each.preference) for each in found]

    apart = slates()
    # A checkpoint stamps the shared records with the first partition's offset.
    monkeypatch.setattr("slatepace.streams.local.pipeline.MOST_RECORDS_IN_USE", 100)
    assert len(apart) > 100 and slates(sums_together=True) == apart
