"""The simulated shop that features are timed on: its catalogue, events, lists of candidates and models."""

import json
import time
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.scorer import Model
from slatepace.engine.models.settings import TrainSettings
from slatepace.files.models import save_model

ITEMS, SELLERS, USERS, EVENTS_EACH, HEAVY_EVENTS, LISTS = 50_000, 10_000, 100, 60, 1500, 8
# The most popular items, which are in every list, so that a feature can name them.
FAVOURITES = [f"i{number}" for number in range(50)]
TYPES = {"impression": 0.55, "click": 0.2, "skip": 0.1, "view": 0.1, "purchase": 0.05}
NOW = round(time.time())


class Size(NamedTuple):
    """A request's number of listed candidates, or None for the whole catalogue, and its slate's length."""

    listed: int | None
    k: int

    def __str__(self):
        return f"{self.listed:,} listed" if self.listed else f"all {ITEMS:,}"


SIZES = {"small": Size(200, 10), "large": Size(5000, 40), "catalogue": Size(None, 10)}


class Shop:
    def __init__(self, seed, folder):
        self.seed, self.folder, self._rng = seed, folder, np.random.default_rng(seed)
        self.items, self._written = self._items(), {}
        self.events = [event for user in range(USERS) for event in self._events(f"u{user}", EVENTS_EACH)]
        self.events += [event for user in range(4) for event in self._events(f"heavy{user}", HEAVY_EVENTS)]
        self._lists = {size: [self._list(size.listed) for _ in range(LISTS)] for size in SIZES.values()}

    def _items(self):
        def labels(prefix, count, each=None):
            shape = (ITEMS, each) if each else ITEMS
            return np.char.add(prefix, self._rng.integers(count, size=shape).astype(str)).tolist()

        columns = {
            "item_id": [f"i{number}" for number in range(ITEMS)],
            "title": list(map(" ".join, labels("word", 3000, 4))),
            "categories": labels("c", 30, 2),
            "tags": labels("t", 20, 2),
            "author": labels("a", 500),
            "seller": labels("s", SELLERS),
            "brand": labels("b", 40),
            "value": self._rng.lognormal(3, 0.7, ITEMS).round(2).tolist(),
            "stock": self._rng.integers(20, size=ITEMS).tolist(),
            "published_at": (NOW - self._rng.integers(3600, 60 * 86400, ITEMS)).tolist(),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _events(self, user, count):
        items = (ITEMS * self._rng.random(count) ** 5).astype(int)
        kinds = self._rng.choice(list(TYPES), count, p=list(TYPES.values())).tolist()
        times = np.sort(NOW - self._rng.integers(60, 5 * 86400, count)).tolist()
        return [
            {"user_id": user, "item_id": f"i{item}", "type": kind, "timestamp": at}
            for item, kind, at in zip(items, kinds, times, strict=True)
        ]

    def _list(self, count):
        if count is None:
            return None
        others = self._rng.choice(range(len(FAVOURITES), ITEMS), count - len(FAVOURITES), replace=False)
        numbers = self._rng.permutation([*range(len(FAVOURITES)), *others]).tolist()
        return list(zip(numbers, self._rng.normal(size=count).round(4).tolist(), strict=True))

    def lists(self, size, fields):
        """Lists of candidates with these fields, of which `score` is one, or as bare ids."""

        def candidate(number, score):
            item = self.items[number] | {"score": score}
            return {name: item[name] for name in ("item_id", *fields)} if fields else item["item_id"]

        if (size, fields) not in self._written:
            lists = [pairs and [candidate(*pair) for pair in pairs] for pairs in self._lists[size]]
            self._written[size, fields] = lists
        return self._written[size, fields]

    @cached_property
    def sasrec(self):
        """Untrained, which changes nothing in its cost."""
        scorer = SasrecScorer.untrained([item["item_id"] for item in self.items], TrainSettings())
        save_model(path := self.folder / "model.safetensors", Model(scorer))
        return str(path)

    own_scorer = "feature_shop:LastItemScorer"

    @cached_property
    def language_model(self):
        """A GPT-2 of the example's size, which writes an item as three tokens."""
        from transformers import GPT2Config, GPT2LMHeadModel, logging

        logging.disable_progress_bar()
        branches, folder = int(np.ceil(ITEMS ** (1 / 3))), self.folder / "language-model"
        tokens = np.transpose(np.unravel_index(range(ITEMS), [branches] * 3)) + 1 + branches * np.arange(3)
        sizes = {"n_positions": 256, "n_embd": 64, "n_layer": 2, "n_head": 2, "n_inner": 128}
        config = GPT2Config(vocab_size=3 * branches + 1, bos_token_id=0, eos_token_id=0, **sizes)
        GPT2LMHeadModel(config).save_pretrained(folder)
        table = {item["item_id"]: own for item, own in zip(self.items, tokens.tolist(), strict=True)}
        (folder / "semantic_ids.json").write_text(json.dumps(table))
        return f"hf:{folder}"


class LastItemScorer:
    """A scorer of one's own that costs little itself: an item's likeness to the last one, in 8 numbers."""

    version = "last-item"

    def __init__(self):
        self.items = [f"i{number}" for number in range(ITEMS)]
        self._vectors = np.random.default_rng(0).normal(size=(ITEMS, 8)).astype(np.float32)

    def start(self, histories, slots):
        return LastItemSession(self._vectors, np.array([row[-1] if len(row) else 0 for row in histories]))


class LastItemSession:
    def __init__(self, vectors, last):
        self._vectors, self._last = vectors, last

    def score(self, candidates):
        last = self._vectors[self._last]
        if candidates is None:
            return last @ self._vectors.T
        return (self._vectors.take(candidates, axis=0) @ last[:, :, None])[..., 0]

    def advance(self, chosen):
        self._last = np.where(chosen >= 0, chosen, self._last)
