"""A request's own fields, and the promises that its answer makes."""

import numpy as np
import pytest

from slatepace import MessageError, PolicyError, Ranker
from slatepace.agents.partition import Delivery
from slatepace.engine.decoding import conflicts
from slatepace.engine.models.scorer import Model
from slatepace.engine.place_table import places_in, table_of
from slatepace.ranking.explain import explain
from slatepace.schemas.fields import DAY, HOUR
from slatepace.schemas.inputs import Request
from support.scorers import random_sasrec
from support.serving import NOW, Shop, event
from support.tables import read_state

INDIE = '[[quota]]\nname = "indie"\nmatch = { tags = "indie" }\n'


def numbers(answer):
    return [int(item.item_id[1:]) for item in answer.items]


def scored(count):
    return [{"item_id": f"i{n}", "score": -n} for n in range(count)]


def test_a_skip_starts_the_wait_as_an_impression_does():
    shop = Shop()
    shop.send(*(event("skip", f"i{n}", 60) for n in range(10)))
    assert shop.slate(candidates=scored(40)) == list(range(10, 20))
    assert shop.slate(candidates=scored(40), later=HOUR) == list(range(10))


def test_an_answer_says_whose_scores_it_used_and_a_policy_can_insist_on_the_callers():
    model, mixed = Model(random_sasrec()), ["i39", *scored(30)]
    answers = [
        Shop(policy, loaded).ask(k=31, candidates=candidates).recommendation
        for policy, loaded, candidates in [
            ("", model, mixed),
            ('scores = "caller"', model, mixed),
            ('scores = "caller"', model, ["i9", "i3"]),
            ("", model, scored(3)),
            ("", None, ["i9", "i3"]),
        ]
    ]
    assert [answer.scored_by for answer in answers] == ["model", "caller", "caller", "caller", "popularity"]
    assert (numbers(answers[1]), numbers(answers[2])) == ([*range(30), 39], [9, 3])


@pytest.mark.parametrize("user_id", [None, ""])
def test_a_guest_gets_a_slate_and_leaves_no_record(user_id):
    shop = Shop('hide_own = "author"\npreferences.learn_from_outcomes = true\n' + INDIE + "position = 1")
    answer = shop.ask(user_id, k=3, events=[event("click", "i9", user_id=None)]).recommendation
    assert (answer.user_id, numbers(answer)) == (None, [30, 0, 1])
    shop.pipeline.flush()
    assert read_state(shop.pipeline.stores)["users"] == {}


@pytest.mark.parametrize("request_fields", [{"k": 3}, {"candidates": ["i30", "i31"]}, {"candidates": []}])
def test_a_pin_beyond_the_slate_is_not_met(request_fields):
    (outcome,) = Shop(INDIE + "position = 5").ask(**request_fields).recommendation.quotas
    assert (outcome.met, outcome.target, outcome.achieved) == (False, 1, 0)


def test_without_personalize_nothing_of_the_user_is_read_or_written():
    shop = Shop(INDIE + "position = 1", Model(random_sasrec()))
    shop.send(event("dislike", "i30", 9), event("like", "i0", 9, group="north"), event("impression", "i1", 9))
    shop.pipeline.flush()
    before = read_state(shop.pipeline.stores)
    answer = shop.ask(personalize=False, history=["i5"], events=[event("like", "i2")]).recommendation
    guest = shop.ask(None).recommendation
    assert (answer.items, answer.group, answer.preference) == (guest.items, guest.group, guest.preference)
    assert numbers(answer)[0] == 30
    shop.pipeline.flush()
    assert read_state(shop.pipeline.stores) == before


def test_an_anchor_is_left_out_and_is_the_last_thing_that_the_model_reads():
    assert Shop().slate(anchor="i0", candidates=scored(3)) == [1, 2]
    shop = Shop(model=Model(random_sasrec()))
    first, second, *others = shop.snapshot.model.scorer.items
    answers = [shop.ask(anchor=each, candidates=[each, *others]).recommendation for each in (first, second)]
    assert answers[0].removed == {"anchor": 1}
    assert answers[0].items != answers[1].items


def test_only_the_named_types_consume_an_item():
    shop = Shop('repeats = { consumed = "30d", consumed_types = ["purchase"] }')
    shop.send(event("view", "i0", 60), event("view", "i1", 90), event("purchase", "i1", 60))
    shop.send(event("purchase", "i2", 40 * DAY), event("view", "i2", 60))
    shop.send(event("view", "i3", 90), event("purchase", "i3", 60), event("return", "i3", 30))
    assert shop.slate(candidates=scored(5)) == [0, 2, 3, 4]
    for partition in shop.pipeline.partitions:  # as a record that was stored without types
        partition.tables.user("ann").consumed_by_type.clear()
    shop.send(event("view", "i1", 10))
    assert shop.slate(candidates=scored(5)) == [4]


def test_a_page_repeats_no_item_and_earlier_rows_choose_first():
    shop = Shop()
    shop.snapshot.put_policy(
        shop.snapshot.surfaces["default"].policy.changed(name="varied", quota=[ONE_EACH])
    )
    rows = [
        {"name": "top"},
        {"name": "indie", "k": 2, "filter": {"tags": "indie"}},
        {"name": "varied", "surface": "varied"},
        {"name": "own", "candidates": scored(8)},
    ]
    page, pacing = shop.ask(k=3, rows=rows, filter={"item_id": {"not": "i30"}}, why=["i31", "i30"])
    assert {row.name: numbers(row) for row in page.rows} == {
        "top": [0, 1, 2],
        "indie": [31, 32],
        "varied": [3, 4, 8],
        "own": [5, 6, 7],
    }
    assert numbers(page) == [number for row in page.rows for number in numbers(row)]
    assert [(step.row, step.item_id) for step in pacing] == [
        (r.name, i.item_id) for r in page.rows for i in r.items
    ]
    assert [why.cause for why in page.why.values()] == ["served", "removed"]
    assert explain(page, pacing, {}).count("by relevance among") == 11
    with pytest.raises(MessageError, match="201 items in all"):
        Ranker().rank(rows=[{"name": "a", "k": 200}, {"name": "b", "k": 1}])


def test_a_pages_rows_share_the_work_of_one_request(monkeypatch):
    allowed, approach = [], conflicts.approach
    monkeypatch.setattr(conflicts, "approach", lambda *given: allowed.append(given[2]) or approach(*given))
    shop = Shop(INDIE + 'min_share = 1\n[[quota]]\nname = "few"\nmatch = { tags = "indie" }\nmax_count = 1')
    shop.ask(k=2)
    alone, allowed[:] = sum(allowed), []
    page = shop.ask(k=2, rows=[{"name": number} for number in range(4)]).recommendation
    assert [row.quotas[0].met for row in page.rows] == [True] * 4
    assert 0 < sum(allowed) <= 1.01 * alone


ONE_EACH = {"name": "one-each", "per": "author", "max_count": 1}


@pytest.mark.parametrize("candidates", [None, scored(39)])
def test_why_names_each_fate(candidates):
    rules = INDIE + 'min_count = 1\n[[exclude]]\nname = "ban"\nmatch = { item_id = "i1" }\n'
    shop = Shop(rules + '[[quota]]\nname = "cap"\nmatch = { item_id = ["i0", "i3"] }\nmax_count = 1')
    shop.send(event("impression", "i2", 60), shop.item(38, available=False))
    asked = ["i0", "i1", "i2", "i3", "i5", "i30", "i31", "i38", "nothing"]
    answer, pacing = shop.ask(k=3, why=asked, candidates=candidates)
    assert {item: tuple(why.model_dump().values()) for item, why in answer.why.items()} == {
        "i0": ("served", None, 1),
        "i1": ("removed", "ban", 2),
        "i2": ("waiting", None, 2),
        "i3": ("displaced", "cap", 3),
        "i5": ("displaced", "indie", 5),
        "i30": ("served", None, 30),
        "i31": ("outranked", None, 31),
        "i38": ("removed", "unavailable", 38),
        "nothing": ("not_a_candidate", None, None),
    }
    assert "Asked about i1: removed (ban)" in explain(answer, pacing, {})


def test_a_policy_holds_200_rules_of_which_24_quotas_apply_to_a_request():
    quotas = [
        {
            "name": f"q{n}",
            "match": {"item_id": f"i{n % 40}"},
            "min_count": 1,
            "when": {"shop": [n // 20, "all"]},
        }
        for n in range(200)
    ]
    ranker = Ranker({"quota": quotas}, map(Shop.item, range(40)))
    answer = ranker.rank(k=20, context={"shop": 3})
    assert (sorted(numbers(answer)), len(answer.quotas)) == (list(range(20, 40)), 20)
    assert [each.met for each in ranker.rank(k=30, context={"shop": "ALL"}).quotas] == [True] * 24 + [
        False
    ] * 176
    with pytest.raises(PolicyError, match="25 quotas that apply to every request"):
        Ranker({"quota": [quota | {"when": {}} for quota in quotas[:25]]})
    with pytest.raises(PolicyError, match="201 rules"):
        Ranker({"quota": quotas, "exclude": [{"name": "x", "match": {"tags": "x"}}]})


def test_a_stale_answer_keeps_its_bans_and_writes_no_pacing_events():
    shop = Shop('[[exclude]]\nname = "ban"\nmatch = { author = "a0" }')
    shop.ask()
    request = Request(request_id="r", user_id="ann", timestamp=NOW, k=2)
    (answer,) = shop.pipeline.partitions[0].handle([Delivery(request, 10**9, stale=True)])
    assert (numbers(answer.recommendation), answer.pacing) == ([4, 5], [])


@pytest.mark.parametrize("seed", range(20))
def test_listed_rows_are_found_at_their_first_places(seed):
    rng = np.random.default_rng(seed)
    listed = (rng.integers(-1, 40, seed * 3) * rng.choice([1, 64, 2**20])).clip(-1)
    table, distinct, unknown = table_of(listed)
    asked, known = np.append(listed, [-1, 7, 10**7]), listed[listed >= 0].tolist()
    expected = [listed.tolist().index(row) if row in known else -1 for row in asked.tolist()]
    assert places_in(table, listed, asked).tolist() == expected
    assert (distinct, unknown) == (len(set(known)), len(listed) - len(known))
