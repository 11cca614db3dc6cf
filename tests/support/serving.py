"""A small shop to serve from, in one process."""

import itertools
import tomllib
from collections import namedtuple

from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.scorer import Model
from slatepace.engine.models.settings import TrainSettings
from slatepace.ranking.answer import Answer
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.model_card import ModelCard
from slatepace.schemas.policy import Policy
from slatepace.streams.local.pipeline import Pipeline

NOW = 1_700_000_000.0
Answered = namedtuple("Answered", "recommendation pacing")


def policy_of(text):
    return Policy.model_validate(tomllib.loads(text))


def model_of(count, **card):
    scorer = SasrecScorer.untrained([f"i{n}" for n in range(count)], TrainSettings(width=16))
    return Model(scorer, ModelCard(**card))


def event(kind, item_id, ago=0.0, user_id="ann", **fields):
    return Event(user_id=user_id, item_id=item_id, type=kind, timestamp=NOW - ago, **fields)


class Shop:
    """Items i0 to i39, less popular as the number rises. Each author has four, and i30 on are indie."""

    def __init__(self, policy="", model=None, builds_fronts=False):
        self.pipeline = Pipeline(model, [policy_of(policy)], builds_fronts=builds_fronts)
        self.snapshot, self._numbers = self.pipeline.snapshot, itertools.count()
        self.send(*(self.item(number) for number in range(40)))
        self.send(*(event("click", f"i{n}", 7200, None) for n in range(40) for _ in range(40 - n)))

    @staticmethod
    def item(number, **fields):
        usual = {"author": f"a{number // 4}", "tags": ["indie"] * (number >= 30), "minutes": 1 + number}
        return Item(item_id=f"i{number}", **usual | {"categories": [f"c{number // 8}"]} | fields)

    def send(self, *messages):
        return list(self.pipeline.feed(messages))

    def ask(self, user_id="ann", later=0.0, **fields):
        names = {"request_id": f"r{next(self._numbers)}", "user_id": user_id, "timestamp": NOW + later}
        answer = next(each for each in self.send(Request(**names | fields)) if isinstance(each, Answer))
        return Answered(answer.recommendation, answer.pacing)

    def slate(self, user_id="ann", **fields):
        """The numbers of the items served."""
        return [int(item.item_id[1:]) for item in self.ask(user_id, **fields).recommendation.items]
