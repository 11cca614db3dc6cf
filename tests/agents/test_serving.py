"""What a request gets in the ordinary cases and the awkward ones."""

import math

import numpy as np
import pytest

from slatepace.agents.partition import Delivery
from slatepace.schemas.fields import DAY, HOUR
from slatepace.schemas.inputs import Item, Request
from slatepace.streams.local.pipeline import Pipeline
from support.serving import NOW, Shop, event, model_of, policy_of

INDIE = '[[quota]]\nname = "indie"\nmatch = { tags = "indie" }\nmin_share = 0.3\n'


def scored(*scores):
    return [{"item_id": f"x{number}", "score": score} for number, score in enumerate(scores)]


def test_an_unknown_user_gets_what_is_popular():
    assert Shop().slate("nobody") == list(range(10))


def test_a_quota_holds_with_one_pacing_event_for_each_position():
    slate, pacing = Shop(INDIE).ask()
    is_indie = [int(item.item_id[1:]) >= 30 for item in slate.items]
    assert sorted(item.item_id for item in slate.items) == sorted(f"i{n}" for n in [*range(7), 30, 31, 32])
    assert [(step.position, step.item_id) for step in pacing] == [
        (i.position, i.item_id) for i in slate.items
    ]
    assert [step.constraints[0].cumulative for step in pacing] == np.cumsum(is_indie).tolist()
    assert [step.placed_by == ["indie"] for step in pacing] == is_indie
    assert slate.quotas[0].model_dump() == {
        "name": "indie",
        "target": 3,
        "achieved": 3,
        "met": True,
        "reason": None,
        "kind": None,
    }


def test_scored_candidates_need_no_model_or_catalogue():
    shop = Shop()
    assert shop.slate(candidates=scored(0.1, math.nan, 0.7, math.inf, 0.5)) == [3, 2, 4, 0, 1]
    assert shop.slate(candidates=scored(1, 1, 1, 1), k=3) == [0, 1, 2]
    assert shop.slate(candidates=[*scored(1, 2, 3), {"item_id": "x0", "score": 9}, *scored(0)]) == [0, 2, 1]
    assert shop.slate(candidates=scored(None, 1, 2)) == [2, 1, 0]
    assert [item.score for item in shop.ask(candidates=scored(0.25, 1e-9)).recommendation.items] == [
        0.25,
        1e-9,
    ]


def test_unscored_candidates_go_by_popularity_and_unknown_ones_last():
    assert Shop().slate(candidates=["x99", "i7", "i2", "i7"]) == [2, 7, 99]


def test_nothing_to_serve_is_an_empty_slate_that_says_why():
    for slate in (
        Shop(INDIE).ask(candidates=[]).recommendation,
        next(Pipeline(None, [policy_of(INDIE)]).feed([Request(request_id="r", user_id="u")])).recommendation,
    ):
        assert (slate.items, slate.quotas[0].met, slate.quotas[0].reason) == (
            [],
            False,
            "no candidate is eligible",
        )


def test_exclusions_filters_and_availability_outrank_quotas():
    shop = Shop(INDIE)
    shop.send(
        shop.item(31, available=False), shop.item(32, expires_at=NOW), shop.item(33, published_at=NOW + 1)
    )
    shop.snapshot.remove_item("i34")
    slate = shop.ask(exclude=["i30", "nothing"], filter={"minutes": {"lte": 36}}).recommendation
    assert [item.item_id for item in slate.items if int(item.item_id[1:]) >= 30] == ["i35"]
    assert slate.quotas[0].reason == "only 1 eligible candidates match"
    assert slate.removed == {"unavailable": 4, "exclude": 1, "filter": 4}
    assert shop.slate(candidates=["i31", "i34", "i33", "i1"]) == [1]
    assert shop.slate(candidates=scored(1, 2, 3), filter={"item_id": {"not": "x2"}}) == [1, 0]


def test_page_two_does_not_repeat_page_one_until_the_wait_ends():
    shop = Shop()
    shop.send(*(event("impression", f"i{n}", 60) for n in range(10)))
    assert shop.slate() == list(range(10, 20))
    assert shop.slate(candidates=["i0", "i1", "i20"]) == [20, 0, 1]
    assert shop.slate(later=HOUR) == list(range(10))


def test_a_quota_outranks_the_wait_on_shown_items():
    shop = Shop(INDIE)
    shop.send(*(event("impression", f"i{n}", 60) for n in [0, *range(30, 39)]))
    assert sorted(shop.slate()) == [*range(1, 8), 30, 31, 39]


@pytest.mark.parametrize(
    ("policy", "model", "request_fields", "comes_back"),
    [
        ("", None, {}, False),
        ("", None, {"candidates": [{"item_id": "i0", "score": 1}]}, True),
        ("", model_of(40, consumed="always"), {"candidates": ["i0"]}, True),
        ("", model_of(40, consumed="never"), {"candidates": [{"item_id": "i0", "score": 1}]}, False),
        ('repeats.consumed = "30d"', None, {"later": 29 * DAY}, False),
        ('repeats.consumed = "30d"', None, {"later": 31 * DAY}, True),
    ],
)
def test_consumed_items(policy, model, request_fields, comes_back):
    shop = Shop(policy, model)
    shop.send(event("purchase", "i0", 60))
    assert (0 in shop.slate(**request_fields)) == comes_back


def test_a_return_takes_a_purchase_back():
    shop = Shop()
    shop.send(event("return", "i0", 30), event("purchase", "i0", 60))
    assert shop.slate()[0] == 0


@pytest.mark.parametrize(
    ("events", "missing"),
    [
        ([("dislike", "i1", 9)], [1]),
        ([("undo", "i1", 5), ("dislike", "i1", 9)], []),
        ([("dislike", "i1", 5), ("undo", "i1", 9)], [1]),
        ([("block_author", "i5", 9)], [4, 5, 6, 7]),
        ([("block_author", "i5", 9), ("undo", "i6", 5)], []),
        ([("block_author", "i5", 9), ("dislike", "i6", 8), ("undo", "i6", 5)], [4, 5, 6, 7]),
    ],
)
def test_dislikes_and_blocks_last_until_a_later_undo(events, missing):
    shop = Shop()
    shop.send(*(event(*each) for each in events))
    assert sorted(set(range(40)) - set(shop.slate(k=40))) == missing
    assert missing or shop.slate() == list(range(10))
    assert shop.slate("bo") == list(range(10))


def test_a_requests_own_events_apply_first_and_count_once_when_sent_again():
    shop, click = Shop(), event("click", "i0", 5)
    assert 0 not in shop.slate(events=[click])
    shop.send(click)
    assert sum(partition.tables.user("ann").positives for partition in shop.pipeline.partitions) == 1


def test_an_item_added_after_training_can_meet_a_quota():
    shop = Shop('[[quota]]\nname = "new"\nmatch = { tags = "launch" }\nmin_count = 1', model_of(40))
    assert not shop.ask(history=["i3", "unknown"]).recommendation.quotas[0].met
    shop.send(Item(item_id="i77", tags=["launch"]))
    assert 77 in shop.slate(history=["i3", "unknown"])


def test_the_model_decides_and_is_fed_each_choice():
    model = model_of(40)
    session, left, expected = model.scorer.start([np.array([3, 9])], 10), set(range(40)) - {3, 9}, []
    for _ in range(10):
        expected.append(max(left, key=session.score(None)[0].__getitem__))
        left.remove(expected[-1])
        session.advance(np.array(expected[-1:]))
    assert Shop("feedback = 1\ntastes.strength = 0", model).slate(history=["i3", "i9"]) == expected
    assert Shop("feedback = 0\ntastes.strength = 0", model).slate(history=["i3", "i9"]) != expected


def test_batching_changes_no_slate():
    shapes = [{"history": ["i1"]}, {}, {"history": ["i2"], "k": 3}, {"history": ["i3"], "candidates": []}]
    shapes += [{"history": ["i4", "i5"], "candidates": ["i31", "i8", "x1"]}, {"candidates": scored(1, 2)}]
    requests = [
        Request(request_id=str(n), user_id="ann", timestamp=NOW, **each) for n, each in enumerate(shapes)
    ]
    shop = Shop(INDIE, model_of(35))

    def ids(answers):
        return [[item.item_id for item in answer.recommendation.items] for answer in answers]

    assert ids(shop.send(*requests)) == ids(shop.send(request)[0] for request in requests)


def test_a_stale_request_is_marked_and_keeps_its_quotas():
    shop = Shop(INDIE, model_of(40))
    shop.ask()
    request = Request(request_id="r", user_id="ann", timestamp=NOW, history=["i0"])
    ((slate, _),) = shop.pipeline.partitions[0].handle([Delivery(request, 10**9, stale=True)])
    assert (slate.degraded, slate.quotas[0].met, slate.items[0].item_id) == ("stale", True, "i1")


def test_an_item_withdrawn_between_rebuilds_leaves_a_ready_made_slate():
    shop = Shop("relevance_budget = 0.2\n" + INDIE, builds_fronts=True)
    shop.send(event("click", "i39", 60, "bo"))
    first = shop.ask("nobody").recommendation
    point = shop.snapshot.fronts["*"].points[first.front.point]
    assert sorted(point.slate) == sorted(item.item_id for item in first.items)
    assert any(int(item.item_id[1:]) >= 30 for item in first.items[:3])
    shop.snapshot.remove_item(gone := first.items[0].item_id)
    second = shop.ask("nobody").recommendation
    assert second.front.version == first.front.version
    assert (len(second.items), second.quotas[0].met) == (10, True)
    assert gone not in [item.item_id for item in second.items]


def test_a_far_future_time_is_a_dead_letter_and_changes_nothing():
    shop = Shop()
    (letter,) = shop.send(event("click", "i39", -100 * 365 * DAY))
    assert "in the future" in letter.reason
    assert shop.slate() == list(range(10))


def test_a_front_is_not_used_for_an_edited_policy_that_kept_its_version():
    shop = Shop('version = "1"\nobjectives = ["click"]', builds_fronts=True)
    shop.send(event("click", "i39", 60, "bo"))
    assert shop.ask().recommendation.front.version == 1
    shop.snapshot.put_policy(policy_of('version = "1"\nobjectives = ["novelty", "value"]'))
    assert shop.ask().recommendation.front.version == 2
