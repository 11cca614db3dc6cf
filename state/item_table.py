"""Item fields as columns, which is all that a rule needs of a catalogue or of a request's candidates."""

from abc import ABC, abstractmethod

import numpy as np

from slatepace.engine.arrays import Floats, Mask
from slatepace.schemas.match import Match
from slatepace.state.fields import Field, all_of, within_bounds

AGE_FIELD = "item_age"


class ItemTable(ABC):
    """A row for each item, and a `Field` for each name."""

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @abstractmethod
    def field(self, name: str) -> Field: ...

    @abstractmethod
    def first_seen(self) -> Floats:
        """The time of each item's first event, or NaN."""

    @abstractmethod
    def is_described(self) -> Mask:
        """Whether anything but its id is known of each item."""

    @abstractmethod
    def has_field(self, name: str) -> bool:
        """False only if no item has it."""

    @abstractmethod
    def percentiles(self, name: str) -> Floats:
        """Each item's place, from 0 to 1, among the catalogue's numbers in a field."""

    def numbers(self, name: str) -> Floats:
        return self.field(name).numbers[: self.rows]

    def ages(self, now: float) -> Floats:
        """Since `published_at` or else the first event. An item with neither is brand new."""
        published = self.numbers("published_at")
        return np.nan_to_num(now - np.where(np.isnan(published), self.first_seen(), published), copy=False)

    def matching(self, match: Match, now: float) -> Mask:
        tests, rows = list[Mask](), self.rows
        for name, condition in match.items():
            if name == AGE_FIELD:
                tests.append(within_bounds(self.ages(now), condition))
            elif not self.has_field(name):
                # A missing field fails every condition except `not`.
                holds = condition.any_of is None and within_bounds(np.array([np.nan]), condition)[0]
                tests.append(np.full(rows, holds))
            else:
                if (condition.gt, condition.gte, condition.lt, condition.lte) != (None,) * 4:
                    tests.append(within_bounds(self.numbers(name), condition))
                if condition.any_of is not None:
                    tests.append(self.field(name).has_any(condition.any_of, rows))
                if condition.none_of is not None:
                    tests.append(~self.field(name).has_any(condition.none_of, rows))
        return all_of(tests, rows)
