"""What is kept, done ahead or done together gives the answer of the plain way."""

import json
from itertools import chain, islice

import numpy as np
import pytest
from numpy.testing import assert_allclose

from slatepace.agents.partition import Delivery, Partition
from slatepace.engine import relevance
from slatepace.engine.models.cpu_session import CpuSession
from slatepace.engine.models.scorer import Model
from slatepace.ranking import preference
from slatepace.ranking.blend import prior_of
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.objectives import Objective, item_features
from slatepace.ranking.preference import group_evidence
from slatepace.schemas.candidates import CandidateList, pack_ids
from slatepace.schemas.inputs import Forget, Item, Request
from slatepace.schemas.outputs import Pacing
from slatepace.state import sums
from slatepace.state.cache import LruCache
from slatepace.state.catalogue import Catalogue
from slatepace.state.records import User
from slatepace.state.snapshot import Snapshot
from support.scorers import random_sasrec
from support.serving import NOW, Shop, event

RULES = """
quota = [
    { name = "indie", match = { tags = "indie" }, min_share = 0.3 },
    { name = "authors", per = "author", max_count = 2 },
]
"""


def messages_of(rng, count):
    for number in range(count):
        user, item = f"u{rng.integers(9)}", f"i{rng.integers(30)}"
        choices = [
            event("click", item, 1000 - number, user, event_id=str(rng.integers(count))),
            event("impression", item, 1000 - number, user, group=f"g{number % 3}"),
            event("like", item, 1000 - number, None, event_id=str(number)),
            Request(request_id=str(number), user_id=user, timestamp=NOW),
            Forget(user_id=user, timestamp=NOW - 1000 + number),
        ]
        yield choices[rng.choice(5, p=[0.4, 0.3, 0.1, 0.18, 0.02])]


def checkpoints_of(messages, kept_bytes):
    store, checkpoints = {}, []
    partition = Partition(0, Snapshot(), store, kept_bytes=kept_bytes)
    for start in range(0, len(messages), 10):
        partition.handle(Delivery(messages[offset], offset) for offset in range(start, start + 10))
        checkpoints.append(partition.checkpoint())
        store |= checkpoints[-1].changes
    return checkpoints


@pytest.mark.parametrize("kept_bytes", [300, 5000, 10**9])
def test_keeping_records_changes_no_checkpoint(kept_bytes):
    messages = list(messages_of(np.random.default_rng(0), 600))
    assert checkpoints_of(messages, kept_bytes) == checkpoints_of(messages, 0)


def test_the_oldest_kept_records_make_room():
    recent = LruCache(100)
    for key in "abc":
        recent.put(key, User(user_id=key), 40)
    assert [recent.take(key)[1] for key in "abcc"] == [0, 40, 40, 0]
    recent.put("large", User(), 101)
    assert recent.take("large") == (None, 0)


def statistics_of(snapshot):
    items, rows = snapshot.items, snapshot.catalogue.indices(sorted(snapshot.catalogue.ids))
    by_item = (
        items.counts[rows],
        items.derived(item_features).traits[rows],
        items.derived(prior_of, "catalogue")[0][rows],
    )
    return np.concatenate(
        [*map(np.ravel, by_item), *(items.derived(group_evidence, each).lifts for each in ("g1", None))]
    )


@pytest.mark.parametrize("is_cut_in_on", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_refresh_in_steps_ends_as_a_whole_one_whatever_comes_between(seed, is_cut_in_on, monkeypatch):
    monkeypatch.setattr(sums, "RECORDS_PER_STEP", 5)
    monkeypatch.setattr(sums, "ROWS_PER_STEP", 5)
    rng, plain, stepped = np.random.default_rng(seed), Snapshot(), Snapshot()
    steps = iter(())
    for checkpoint in checkpoints_of(list(messages_of(rng, 600)), 0):
        edited = Item(item_id=f"i{rng.integers(3)}", value=float(rng.integers(1, 99)))
        for snapshot in (plain, stepped):
            snapshot.put_sums(checkpoint.sums)
            snapshot.put_item(edited)
        if len(list(islice(steps, count := rng.integers(1, 9)))) < count:
            steps = stepped.refresh_in_steps()
        assert np.isfinite(statistics_of(stepped)).all()
        if is_cut_in_on and rng.random() < 0.3:
            plain.refresh()
            stepped.refresh()
            list(steps)
            assert_allclose(statistics_of(stepped), statistics_of(plain), atol=1e-8)
    list(chain(steps, stepped.refresh_in_steps()))
    plain.refresh()
    assert plain.items.derived(group_evidence, "g1").amount
    assert_allclose(statistics_of(stepped), statistics_of(plain), atol=1e-8)


def test_after_a_refresh_in_steps_a_request_works_nothing_out_for_the_catalogue(monkeypatch):
    shop = Shop()
    before = shop.slate()
    shop.send(*(event("click", "i39", 1, None) for _ in range(500)))
    for partition in shop.pipeline.partitions:
        shop.snapshot.put_sums(partition.take_sums())
    old = shop.snapshot.items
    assert all(shop.snapshot.items is old for _ in shop.snapshot.refresh_in_steps())
    monkeypatch.setattr(Objective, "kinds", None)
    monkeypatch.delattr(relevance, "trends_of")
    monkeypatch.delattr(preference, "baseline_of")
    monkeypatch.delattr(sums.Sums, "tally")
    assert shop.slate() == [39, *before[:9]]


def test_a_group_that_nobody_asks_for_again_is_not_prepared_again():
    shop, prepared = Shop(), []
    shop.send(event("click", "i0", group="passing"))
    shop.ask()
    for value in (1, 2):
        shop.snapshot.put_item(shop.item(0, value=value))
        list(shop.snapshot.refresh_in_steps())
        known = shop.snapshot.items._prepared | shop.snapshot.items._derived
        prepared.append({arguments[0] for compute, arguments in known if compute is group_evidence})
    assert prepared == [{None, "passing"}, set()]


def test_a_batch_across_partitions_gives_each_user_their_own_slate():
    shop, users = Shop(RULES), [f"u{number}" for number in range(30)]
    shop.send(*(event("click", f"i{number % 12}", 60, user) for number, user in enumerate(users)))
    requests = [Request(request_id=user, user_id=user, timestamp=NOW) for user in users]
    together = shop.send(*requests)
    for answer, request in zip(together, requests, strict=True):
        (alone,) = shop.send(request)
        assert (answer.recommendation, answer.pacing) == (alone.recommendation, alone.pacing)
    assert len({str(answer.recommendation.items) for answer in together}) > 5


def test_pacing_is_written_as_its_model_would_write_it():
    (answer,) = Shop(RULES).send(Request(request_id='"\n', user_id="ann", timestamp=NOW))
    assert len(answer.pacing_json) == 10
    for line in answer.pacing_json:
        assert json.loads(line) == Pacing.model_validate_json(line, strict=True).model_dump()


def test_places_in_a_list_are_those_that_a_search_finds():
    rng, catalogue = np.random.default_rng(0), Catalogue()
    for number in range(20):
        catalogue.intern(str(number))
    asked = [str(number) for number in range(40)]
    for size in range(60):
        ids = rng.choice(asked[20 * (size % 3 == 0) :], size).tolist()
        listed, distinct = (
            CandidateSet.listed(catalogue, CandidateList.of(ids), "if all"),
            [*dict.fromkeys(ids)],
        )
        assert listed.ids_at(np.arange(listed.size)) == distinct
        assert listed.places(asked).tolist() == [distinct.index(i) if i in distinct else -1 for i in asked]


def test_packed_ids_get_the_rows_that_a_dict_gives_while_the_catalogue_grows():
    rng, catalogue = np.random.default_rng(0), Catalogue()
    letters = ["a", "b", "\n", '"', "\\", "\0", "é", "🎧"]
    names = ["".join(letters[each] for each in rng.integers(8, size=rng.integers(1, 5))) for _ in range(2000)]
    for known in (0, 1, 2, 3, 30, 31, 500, 1500):
        for name in names[:known]:
            catalogue.intern(name)
        assert catalogue.indices_of_packed(pack_ids(names)).tolist() == catalogue.indices(names).tolist()


def test_availability_follows_the_clock_both_ways_and_every_edit():
    rng, catalogue, items = np.random.default_rng(0), Catalogue(), {}
    for _ in range(600):
        if rng.random() < 0.2 or not items:
            times = {name: rng.choice([None, 2, 5, 8]) for name in ("published_at", "expires_at")}
            item = Item(item_id=str(rng.integers(6)), available=bool(rng.random() < 0.8), **times)
            catalogue.put(item)
            items[item.item_id] = item
        now = rng.integers(10)
        expected = [
            not item.available or (item.published_at or 0) > now or (item.expires_at or 99) <= now
            for item in items.values()
        ]
        assert catalogue.availability(now).is_out[:-1].tolist() == expected


def test_logits_of_the_wrong_shape_are_refused(monkeypatch):
    shop = Shop(model=Model(random_sasrec()))
    monkeypatch.setattr(CpuSession, "score", lambda *_: np.zeros((1, 39)))
    with pytest.raises(ValueError, match=r"shape \(1, 39\), not \(1, 40\)"):
        shop.ask(history=shop.snapshot.model.scorer.items[:1])
