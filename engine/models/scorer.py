"""What Slatepace asks of a model. Items are indices into the scorer's own vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from slatepace.engine.arrays import Floats, Ints
from slatepace.schemas.model_card import ModelCard


class Session(Protocol):
    """A batch of slates in progress, one row for each history."""

    def score(self, candidates: Ints | None) -> Floats:
        """Logits for `candidates[row, column]` as the next item, or for the whole vocabulary if None."""

    def advance(self, chosen: Ints) -> None:
        """Appends one item to each row; a row whose entry is -1 stays as it is."""


@runtime_checkable
class Scorer(Protocol):
    """A model of the next item. `items` are its distinct ids, and `version` changes when its scores do."""

    version: str
    items: Sequence[str]

    def start(self, histories: Sequence[Ints], slots: int) -> Session:
        """Encodes histories (oldest first, possibly empty), with room to advance `slots` times."""


@runtime_checkable
class Retriever(Protocol):
    """A session that can name likely items without scoring its whole vocabulary."""

    def retrieve(self, row: int, count: int) -> Ints:
        """About `count` distinct items that hold most of the row's best ones."""


@dataclass(frozen=True)
class Model:
    """A relevance model, as Slatepace serves it and `save_model` writes it.

    Args:
        scorer: A trained SASRec, or your own object with the members of `Scorer`. It is checked when a
            ranker or worker loads it, which raises `ModelError` for a faulty one.
        card: What training learned about the log, such as whether users take an item twice.

    >>> from slatepace.engine.models.sasrec import SasrecScorer, TrainSettings
    >>> model = Model(SasrecScorer.untrained(["bread", "jam"], TrainSettings()), ModelCard(consumed="always"))
    >>> model.scorer.items, model.card.consumed
    (['bread', 'jam'], 'always')
    """

    scorer: Scorer
    card: ModelCard = field(default_factory=ModelCard)
