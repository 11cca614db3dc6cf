"""One item field as arrays, and the conditions that rules put on it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.schemas.fields import as_epoch_seconds, as_text
from slatepace.schemas.match import Condition

MOST_LABELS = 256


def with_room(array: NDArray[Any], rows: int, blank: float) -> NDArray[Any]:
    if rows <= len(array):
        return array
    grown = np.full((max(rows, len(array) * 3 // 2), *array.shape[1:]), blank, array.dtype)
    grown[: len(array)] = array
    return grown


def label_of(value: Any) -> str:
    """One spelling for a value, whether it came from JSON, TOML or a spreadsheet."""
    text = str(as_text(value))
    return text.lower() if text.lower() in ("true", "false") else text


def number_of(value: Any) -> float:
    """A number, or a time as epoch seconds. Anything else is NaN."""
    if type(value) is str and value[:1].isalpha():
        return math.nan
    for read in (float, as_epoch_seconds):
        try:
            return read(value)
        except (TypeError, ValueError, OverflowError):
            continue
    return math.nan


class Field:
    """One column of an item table: each row's labels as `codes`, padded with −1, and its value in `numbers`.

    `version` rises with each change.
    """

    def __init__(self) -> None:
        self.vocabulary: dict[str, int] = {}
        self._labels: list[str] = []
        self.codes = np.full((0, 1), -1, np.int32)
        self.numbers = np.full(0, np.nan)
        self.version = 0

    def make_room(self, rows: int) -> None:
        self.codes, self.numbers = with_room(self.codes, rows, -1), with_room(self.numbers, rows, np.nan)

    def _encoded(self, value: Any) -> tuple[list[int], float]:
        values = [each for each in (value if isinstance(value, list) else [value]) if each not in (None, "")]
        labels = dict.fromkeys(map(label_of, values[:MOST_LABELS]))
        for label in labels:
            if self.vocabulary.setdefault(label, len(self._labels)) == len(self._labels):
                self._labels.append(label)
        if (missing := len(labels) - self.codes.shape[1]) > 0:
            self.codes = np.pad(self.codes, ((0, 0), (0, missing)), constant_values=-1)
        return [self.vocabulary[label] for label in labels], number_of(values[0]) if len(
            values
        ) == 1 else np.nan

    def set(self, row: int, value: Any) -> None:
        codes, self.numbers[row] = self._encoded(value)
        self.codes[row] = codes + [-1] * (self.codes.shape[1] - len(codes))
        self.version += 1

    def set_many(self, rows: list[int], values: Iterable[Any]) -> None:
        """As `set` for each row, reading each distinct value once."""
        distinct: dict[str, tuple[int, Any]] = {}
        which = [distinct.setdefault(repr(value), (len(distinct), value))[0] for value in values]
        if which:
            codes, numbers = zip(*(self._encoded(value) for _, value in distinct.values()), strict=True)
            table = np.array([own + [-1] * (self.codes.shape[1] - len(own)) for own in codes], np.int32)
            self.codes[rows], self.numbers[rows] = table[which], np.array(numbers)[which]
            self.version += 1

    def part(self, rows: Ints) -> "Field":
        """A copy of some rows, with only their labels."""
        part, codes = Field(), self.codes[rows]
        used = np.unique(codes[codes >= 0])
        part._labels = [self._labels[code] for code in used.tolist()]
        part.vocabulary = {label: code for code, label in enumerate(part._labels)}
        part.codes = np.where(codes < 0, -1, used.searchsorted(codes)).astype(np.int32)
        part.numbers = self.numbers[rows]
        return part

    def has_any(self, values: list[Any], rows: int) -> Mask:
        is_wanted = np.zeros(len(self.vocabulary) + 1, bool)
        is_wanted[[self.vocabulary[label] for label in map(label_of, values) if label in self.vocabulary]] = (
            True
        )
        return np.asarray(is_wanted[self.codes[:rows]].any(axis=1))

    def satisfies(self, condition: Condition, rows: int) -> Mask:
        holds = within_bounds(self.numbers[:rows], condition)
        if condition.any_of is not None:
            holds &= self.has_any(condition.any_of, rows)
        if condition.none_of is not None:
            holds &= ~self.has_any(condition.none_of, rows)
        return holds


def within_bounds(numbers: Floats, condition: Condition) -> Mask:
    holds = np.ones(len(numbers), bool)
    for bound, compare in (
        (condition.gt, np.greater),
        (condition.gte, np.greater_equal),
        (condition.lt, np.less),
        (condition.lte, np.less_equal),
    ):
        if bound is not None:
            holds &= compare(numbers, bound)
    return holds
