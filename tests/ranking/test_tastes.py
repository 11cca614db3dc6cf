import json
import math
from collections import Counter

import numpy as np
import pytest

from slatepace import Ranker
from slatepace.engine.labels import NO_LABELS, LabelMatrix, add_to_all, products_by_field, sum_rows
from slatepace.files.models import load_model
from slatepace.ranking.explain import explain
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Forget, Item
from support.serving import NOW, Shop, event, model_of

GENRES = ("drama", "comedy", "action", "documentary")


class Cinema(Shop):
    """Films 100 to 299 besides the shop's items. Their genres take turns, and nobody takes a documentary."""

    def __init__(self, policy="", **keys):
        super().__init__(policy, **keys)
        self.send(*(self.film(number) for number in range(100, 300)))
        hits = [number for number in range(100, 160) if number % 4 != 3]
        self.send(*(event("click", f"i{n}", 7200, None) for n in hits for _ in range(2 * (170 - n))))

    @staticmethod
    def film(number):
        return Item(item_id=f"i{number}", categories=[GENRES[number % 4]], studio=f"s{number % 5}")

    def react(self, kind, genre, count, user_id="ann", ago=7200, **fields):
        numbers = range(200 + GENRES.index(genre), 300, 4)[:count]
        self.send(*(event(kind, f"i{number}", ago, user_id, **fields) for number in numbers))

    def genres(self, user_id="ann", **fields):
        return Counter(GENRES[number % 4] for number in self.slate(user_id, **fields) if number >= 100)

    def scores(self, user_id="ann", **fields):
        answer = self.ask(user_id, **{"k": 200} | fields).recommendation
        return {item.item_id: item.score for item in answer.items}


@pytest.mark.parametrize("builds_fronts", [False, True])
def test_twenty_likes_fill_half_the_slate_with_an_unpopular_category_and_then_fade(builds_fronts):
    cinema = Cinema(builds_fronts=builds_fronts)
    assert cinema.genres()["documentary"] == 0
    cinema.react("like", "documentary", 20)
    assert cinema.genres()["documentary"] >= 5
    assert cinema.genres("bo")["documentary"] == cinema.genres(personalize=False)["documentary"] == 0
    assert cinema.genres(later=300 * DAY)["documentary"] == 0


def test_skips_thin_a_category_and_then_fade():
    cinema = Cinema()
    before = cinema.genres()["drama"]
    cinema.react("skip", "drama", 3)
    assert cinema.genres()["drama"] < before
    assert cinema.genres(later=70 * DAY)["drama"] == before


def test_a_skip_lowers_the_item_itself_after_the_wait():
    shop = Shop()
    shop.send(Item(item_id="i0"), event("skip", "i0", 7200))
    assert shop.slate("bo")[0] == 0 != shop.slate()[0]


@pytest.mark.parametrize("days", [0, 7, 60, 200])
def test_a_taste_is_its_faded_share_of_the_evidence(days):
    cinema = Cinema()
    cinema.react("like", "comedy", 6, ago=0)
    cinema.react("skip", "drama", 8, ago=0)
    liked, skipped = 6 * 2 * 0.5 ** (days / 60), 8 * 0.5 * 0.5 ** (days / 7)
    expected = {"comedy": liked / (liked + skipped + 10), "drama": -skipped / (liked + skipped + 10)}
    assert cinema.pipeline.export("ann", NOW + days * DAY)["tastes"] == {
        "categories": pytest.approx(expected, abs=1e-6)
    }
    own, plain = (cinema.scores(user_id, later=days * DAY) for user_id in ("ann", "bo"))
    weight = 1.5 * plain["i100"]
    for item_id, genre in (("i100", "drama"), ("i101", "comedy")):
        assert own[item_id] - plain[item_id] == pytest.approx(weight * expected[genre], abs=0.01)


def test_a_newcomer_gets_the_groups_taste_until_their_own_outweighs_it():
    cinema = Cinema()
    for member in range(5):
        cinema.react("like", "action", 10, f"u{member}", group="fans")
    unseen = {"exclude": [f"i{number}" for number in range(200, 300)]}
    assert (
        cinema.genres("new", group="fans", **unseen)["action"]
        == 10
        > cinema.genres("new", **unseen)["action"]
    )
    cinema.react("like", "comedy", 25, "new", group="fans")
    assert cinema.genres("new", **unseen)["comedy"] >= 8


def test_a_field_that_the_policy_names_has_tastes_and_a_strength_of_zero_has_none():
    def same_studio(policy):
        cinema = Cinema(policy)
        cinema.send(*(event("like", f"i{number}", 7200) for number in range(200, 300, 5)))
        return sum(number % 5 == 0 for number in cinema.slate())

    named = 'tastes.fields = ["Studio"]\n'
    assert same_studio(named) >= 8 > 4 > max(same_studio(""), same_studio(named + "tastes.strength = 0"))


def test_title_words_and_authors_count_and_an_edit_is_taken_in():
    shop = Shop()
    shop.send(Item(item_id="i50", title="Red Teapot"), Item(item_id="i51", title="TEAPOT, blue"))
    shop.send(*(Item(item_id=f"i{n}", title="Plain cup", author=f"b{n % 2}") for n in range(52, 56)))
    shop.send(event("like", "i50", 7200), event("like", "i52", 7200))
    assert shop.slate(candidates=["i55", "i54"]) == [54, 55]
    assert shop.slate(candidates=["i99", "i51"]) == [51, 99]
    shop.send(Item(item_id="i51", title="Blue vase"))
    assert shop.slate(candidates=["i99", "i51"]) == [99, 51]


@pytest.mark.parametrize("personalize", [True, False])
def test_an_anchor_outweighs_popularity_and_the_users_own_taste(personalize):
    cinema = Cinema()
    cinema.react("like", "drama", 25)
    assert cinema.genres(anchor="i103", personalize=personalize) == {"documentary": 10}
    assert cinema.slate(anchor="unheard-of", personalize=False) == cinema.slate("bo")


def test_a_requests_history_has_tastes():
    history = [f"i{number}" for number in range(201, 300, 4)]
    assert Cinema().genres(history=history) == {"comedy": 10}


def test_a_callers_scores_stay_as_they_are():
    cinema, scores = Cinema(), {f"i{number}": 1 - number / 1000 for number in range(100, 120)}
    cinema.react("like", "documentary", 20)
    cinema.send(event("skip", "i100", 7200))
    candidates = [{"item_id": item_id, "score": score} for item_id, score in scores.items()]
    assert cinema.scores(candidates=candidates, anchor="i299") == scores


@pytest.mark.parametrize("count", [10, 200])
def test_listed_candidates_get_the_catalogues_scores(count):
    cinema, listed = Cinema(), [f"i{number}" for number in range(100, 100 + count)]
    cinema.react("like", "comedy", 5)
    cinema.react("skip", "action", 5)
    whole, part = cinema.scores(), cinema.scores(candidates=[*listed, "unheard-of"])
    assert len(both := whole.keys() & part.keys()) >= 0.7 * count
    assert {each: part[each] for each in both} == {each: whole[each] for each in both}


def test_explain_names_the_tastes_that_moved_an_item():
    cinema = Cinema()
    cinema.react("like", "comedy", 5)
    cinema.react("skip", "drama", 5)
    answer, plain = cinema.ask(candidates=["i100", "i101", "i102"]), cinema.scores("bo")
    moved = {step.item_id: (step.tastes, step.relevance - plain[step.item_id]) for step in answer.pacing}
    assert moved["i101"][0] == {"categories: comedy": pytest.approx(moved["i101"][1], abs=1e-3)}
    assert moved["i102"] == ({}, 0)
    text = explain(*answer, {})
    assert "raised by the taste in 'categories: comedy'" in text
    assert "lowered by the taste in 'categories: drama'" in text


def test_the_order_of_items_and_events_leaves_no_mark_and_forget_erases_a_taste():
    rng, words = np.random.default_rng(0), [f"word{number}" for number in range(300)]
    items = [
        Item(item_id=f"i{n}", title=" ".join(rng.choice(words, 4)), tags=rng.choice(words[:9], 2).tolist())
        for n in range(40, 240)
    ]
    events = [
        event(
            rng.choice(["like", "skip", "click"]).item(), f"i{rng.integers(240)}", ago, f"u{n % 3}", group="g"
        )
        for n, ago in enumerate(rng.uniform(7200, 90 * DAY, 1200).tolist())
    ]

    def scores(messages):
        shop = Shop()
        shop.send(*(messages[index] for index in rng.permutation(len(messages))))
        return shop, [shop.ask(name, group="g", k=50).recommendation.items for name in ("u0", "new")]

    shop, slates = scores([*items, *events])
    assert scores([*events, *items])[1] == slates
    assert shop.pipeline.export("u0", NOW)["tastes"]["title"]
    shop.send(Forget(user_id="u0", timestamp=NOW))
    assert shop.pipeline.export("u0", NOW)["tastes"] == {}
    assert shop.slate("u0") == shop.slate("new")
    without = scores([*items, *(each for each in events if each.user_id != "u0")])[0]
    for each in (shop, without):
        each.send(event("impression", "i0", 0, "new", group="g"))
    assert shop.pipeline.export("new", NOW) == without.pipeline.export("new", NOW)


def test_an_export_holds_every_stored_field_as_json():
    ranker = Ranker({"frequency_cap": [{"name": "cap", "max_impressions": 9, "period": "9d"}]})
    ranker.observe([event("impression", "a", ago) for ago in range(501)])
    ranker.observe([event(kind, "b", group="g") for kind in ("like", "skip", "dislike")])
    ranker.observe(event("preference", None, weights={"click": 1}))
    found = json.loads(json.dumps(ranker.export("ann"), allow_nan=False))
    assert (len(found["impressions"]), found["older_impressions"][0]["timestamp"]) == (500, NOW - 500)
    assert found["consumed"] == found["consumed_by_type"]["like"] == {"b": {"timestamp": NOW, "times": 1}}
    assert (found["group"], found["skips"]) == ("g", [{"timestamp": NOW, "item_id": "b"}])
    assert found["negative_feedback"]["b"]["dislike"] == NOW
    assert ranker.export("bo")["reactions"] == []


def test_the_label_matrix_agrees_with_dense_tf_idf():
    rng, sizes, tables, blocks = np.random.default_rng(0), (5, 30), [], []
    for size in sizes:
        held, table = rng.random((60, size)) < 0.2, np.full((60, size), -1, np.int32)
        for row, own in zip(table, held, strict=True):
            row[: own.sum()] = rng.permutation(np.flatnonzero(own))
        vectors = held * [math.log(1 + held.any(axis=1).sum() / max(count, 1)) for count in held.sum(axis=0)]
        blocks.append(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))
        tables.append(table)
    matrix, dense = LabelMatrix.of(tables, sizes)[:], np.hstack(blocks)
    rows, weights = rng.integers(60, size=8), rng.normal(size=(10, 1))
    labels, sums = sum_rows(matrix, np.append(rows, [-1, 60]), weights, NO_LABELS)
    expected = dense @ dense[rows].T @ weights[:8, 0]
    add_to_all(matrix, labels, sums[:, 0].copy(), scores := np.zeros(60))
    assert scores == pytest.approx(expected, abs=1e-3)
    assert products_by_field(matrix, labels, sums, np.arange(60), 2).sum(axis=(1, 2)) == pytest.approx(scores)


def test_tastes_that_training_fitted_are_added_to_a_callers_scores():
    blend = {"scored.model": 1.0, "scored.categories.likes": 0.006}
    cinema = Cinema(model=model_of(40, blend=blend))
    cinema.react("like", "comedy", 5, ago=0)
    candidates = [{"item_id": "i100", "score": 0.011}, {"item_id": "i101", "score": 0.01}]
    expected = {"i100": 0.011, "i101": 0.01 + 0.006 / 2}
    assert cinema.scores(candidates=candidates, anchor="i104") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("policy", "slate"), [("", [0, 1]), ('repeats.shown = "1h"', [1, 0])])
def test_a_fitted_weight_on_impressions_replaces_the_wait_unless_the_policy_sets_one(policy, slate):
    blend = {"listed.model": 0.0, "listed.hours": 100.0, "listed.seen_hours": -2.0}
    shop = Shop(policy, model_of(40, blend=blend))
    shop.send(*(event("click", "i9", 7200, name) for name in ("ann", "bo")), event("impression", "i0", 1800))
    own, plain = (
        {item.item_id: item.score for item in shop.ask(name, candidates=["i0", "i1"]).recommendation.items}
        for name in ("ann", "bo")
    )
    assert list(own) == [f"i{number}" for number in slate]
    assert own["i0"] - plain["i0"] == pytest.approx(-2 * math.log(1 + 0.5**0.5))


def test_a_model_of_the_first_release_gets_tastes_without_retraining(root):
    model = load_model(root / "tests/fixtures/model-1.safetensors")
    cinema, plain = Cinema(model=model), Cinema("tastes.strength = 0", model=model)
    for shop in (cinema, plain):
        shop.send(event("click", model.scorer.items[3], 9000))
        shop.react("like", "documentary", 20)
    with_tastes, without = cinema.scores(), plain.scores()
    lifts = {
        int(item[1:]): with_tastes[item] - without[item]
        for item in with_tastes.keys() & without
        if item[0] == "i"
    }
    films = {number: lift for number, lift in lifts.items() if number >= 100}
    assert {number % 4 for number, lift in films.items() if lift > 1} == {GENRES.index("documentary")}
    assert model.card.feedback == 0.3
