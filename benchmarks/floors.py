"""Floors for each publisher on real scores, and the time that floors for 10,000 sellers add to a request.

The scores are those of a matrix factorisation on Steam reviews, from FairDiverse (Xu and others, SIGIR 2025;
github.com/XuChen0427/FairDiverse), which allows academic use only. Give a folder with its files
`ranking_scores.npz` and `iid2pid.json`.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from slatepace import Ranker
from slatepace.ranking.answer import Answer
from slatepace.schemas.candidates import CandidateList
from slatepace.schemas.inputs import Item, Request
from slatepace.schemas.policy import Policy
from slatepace.streams.local.pipeline import Pipeline

K, START, HOUR, WEEK = 10, 1_700_000_000, 3600, 7 * 86_400
FLOORS = (130, 194, 252)
SELLERS, ITEMS, LISTED = 10_000, 50_000, 200


def floor(count, period, **keys):
    quota = {"name": "floor", "per": "seller", "scope": "traffic", "min_count": count, "period": period}
    return {"quota": [quota] if count else [], **keys}


def replay(scores, publishers, count, order):
    """The sum of the scores served, and the fewest slots of a publisher. Users come evenly over a week."""
    pipeline = Pipeline(
        policies=[Policy.model_validate(floor(count, WEEK, relevance_budget=0, pacing_sample=0))]
    )
    items = [Item(item_id=str(item), seller=publishers.get(item)) for item in range(scores.shape[1])]
    requests = [
        Request(request_id=str(user), user_id=str(user), timestamp=START + WEEK * turn / len(order), k=K)
        for turn, user in enumerate(order)
    ]
    for request, user in zip(requests, order, strict=True):
        (own,) = scores[user].nonzero()
        request.candidates = CandidateList.of(list(map(str, own)), scores[user, own].tolist())
    answers = [each.recommendation for each in pipeline.feed([*items, *requests]) if type(each) is Answer]
    served = [(int(answer.user_id), int(item.item_id)) for answer in answers for item in answer.items]
    slots = Counter(publishers.get(item) for _, item in served)
    return sum(scores[pair] for pair in served), min(slots[each] for each in set(publishers.values()))


def hindsight(scores, publishers, count):
    """The highest sum of scores that meets the floors, knowing every request: a linear programme."""
    users, items = scores.nonzero()
    owners, pairs = np.array([int(publishers.get(item, -1)) for item in items]), np.arange(len(users))
    slates = sparse.csr_array((np.ones(len(pairs)), (users, pairs)))
    floors = sparse.csr_array((-np.ones(len(pairs)), (owners + 1, pairs)))[1:]
    limits = floors, np.full(floors.shape[0], -count), slates, np.full(len(scores), K)
    return -linprog(-scores[users, items], *limits, bounds=(0, 1)).fun


def steam(flags):
    scores = sparse.load_npz(flags.steam / "ranking_scores.npz").toarray()
    publishers = {int(i): p for i, p in json.loads((flags.steam / "iid2pid.json").read_text()).items()}
    best = np.sort(scores)[:, -K:].sum()
    orders = [
        range(len(scores)),
        *(np.random.default_rng(n).permutation(len(scores)) for n in range(flags.orders)),
    ]
    for count in FLOORS:
        runs = [replay(scores, publishers, count, order) for order in orders]
        found = "; ".join(f"{1 - total / best:.3%} lost, fewest {fewest}" for total, fewest in runs)
        least = f"; hindsight loses {1 - hindsight(scores, publishers, count) / best:.3%}" * flags.hindsight
        print(f"floor {count}: {found}{least}", flush=True)


def many_sellers(flags, is_listed):
    """Simulated: two rankers take turns at the same hour of requests, one with a floor and one without."""
    rng = np.random.default_rng(0)
    sellers, appeal = np.arange(ITEMS) % SELLERS, rng.normal(size=ITEMS)
    items = [{"item_id": str(item), "seller": str(seller)} for item, seller in enumerate(sellers)]
    rankers = [Ranker(floor(count, HOUR, relevance_budget=0), items) for count in (0, flags.count)]
    clicks = rng.zipf(1.3, 20_000) % ITEMS if not is_listed else []
    seconds, slots = np.zeros(2), np.zeros((2, SELLERS), int)
    for ranker in rankers:
        ranker.observe(
            {"user_id": None, "item_id": int(n), "type": "click", "timestamp": START} for n in clicks
        )
        ranker.rank(dry_run=True, timestamp=START)
    for turn in range(flags.requests):
        request = {"request_id": str(turn), "user_id": str(turn % 5000), "k": K}
        request["timestamp"] = START + HOUR * turn / flags.requests
        if is_listed:
            own = rng.integers(ITEMS // LISTED, size=LISTED) + np.arange(0, ITEMS, ITEMS // LISTED)
            scores = (appeal[own] + rng.normal(size=LISTED)).tolist()
            request["candidates"] = [
                {"item_id": str(n), "score": s} for n, s in zip(own, scores, strict=True)
            ]
        for number in (turn % 2, 1 - turn % 2):
            began = time.process_time()
            answer = rankers[number].rank(**request)
            seconds[number] += time.process_time() - began
            np.add.at(slots[number], sellers[[int(item.item_id) for item in answer.items]], 1)
    without, with_it = (slots >= flags.count).sum(axis=1)
    print(f"{LISTED} listed candidates:" if is_listed else f"a catalogue of {ITEMS:,} items:")
    print(f"  {with_it:,} of {SELLERS:,} sellers have {flags.count} slots, and {without:,} without a floor")
    print(f"  {1e6 * seconds[1] / flags.requests:.0f} µs a request, {seconds[1] / seconds[0] - 1:+.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steam", type=Path, help="the folder of FairDiverse's files")
    parser.add_argument("--orders", type=int, default=0, help="shuffled orders of Steam's users to add")
    parser.add_argument("--hindsight", action="store_true", help="also solve for the least possible loss")
    parser.add_argument("--requests", type=int, default=20_000, help="for the 10,000 sellers; 0 skips them")
    parser.add_argument("--count", type=int, default=3, help="the floor for each of them")
    flags = parser.parse_args()
    if flags.steam:
        steam(flags)
    for is_listed in (True, False) if flags.requests else ():
        many_sellers(flags, is_listed)


if __name__ == "__main__":
    main()
