"""One item field as arrays, and the conditions that rules put on it."""

import math
from functools import reduce
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.schemas.fields import as_epoch_seconds, as_text
from slatepace.schemas.match import Condition
from slatepace.state.changes import ChangeLog

MOST_LABELS = 256
SPARE_LABELS = 1024
COMPARISONS = np.greater, np.greater_equal, np.less, np.less_equal


def with_room(array: NDArray[Any], rows: int, blank: float) -> NDArray[Any]:
    if rows <= len(array):
        return array
    grown = np.full((max(rows, len(array) * 3 // 2), *array.shape[1:]), blank, array.dtype)
    grown[: len(array)] = array
    return grown


def label_of(value: Any) -> str:
    """One spelling for a value, whether it came from JSON, TOML or a spreadsheet."""
    text = value if type(value) is str else str(as_text(value))
    return text.lower() if len(text) <= len("false") and text.lower() in ("true", "false") else text


def number_of(value: Any) -> float:
    """A number, or a time as epoch seconds. Anything else is NaN."""
    if type(value) is str and value[:1].isalpha():
        return math.nan
    for read in (float, as_epoch_seconds) if value is not None else ():
        try:
            return read(value)
        except (TypeError, ValueError, OverflowError):
            continue
    return math.nan


def _entries_of(value: Any) -> list[Any]:
    """A value's entries, without the empty ones."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    given = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return [each for each in given if each is not None and (type(each) is not str or each)][:MOST_LABELS]


class Field:
    """One column of an item table: each row's labels as `codes`, padded with −1, and its `numbers`."""

    def __init__(self) -> None:
        self.vocabulary: dict[str, int] = {}
        self._labels: list[str] = []
        self._labels_in_use = 0
        self.codes: Ints = np.empty((0, 1), np.int32)
        self.numbers: Floats = np.empty(0)
        self.changes, self.rankings = ChangeLog(), ChangeLog()
        # Once the field is ranked: its numbers in order as they then were, and each row's place among them.
        self.ordered: Floats = np.zeros(0)
        self.percentiles: Floats | None = None
        self._ranked_at = -1

    @property
    def labels(self) -> list[str]:
        """By code. The list only grows, until renumbering replaces it."""
        return self._labels

    def make_room(self, rows: int) -> None:
        self.codes, self.numbers = with_room(self.codes, rows, -1), with_room(self.numbers, rows, np.nan)

    def set_many(self, rows: list[int], values: list[Any]) -> None:
        """Gives each row its value, reading each distinct one once."""
        if not rows:
            return
        keys = values if set(map(type, values)) <= {str, int, float, NoneType} else list(map(repr, values))
        distinct = dict(zip(keys, values, strict=True))
        places = dict(zip(distinct, range(len(distinct)), strict=True))
        which = np.fromiter(map(places.__getitem__, keys), np.intp, len(keys))
        codes, numbers = self._encoded(list(distinct.values()))
        index = np.array(rows)
        self.codes[index], self.numbers[index] = codes[which], numbers[which]
        if self.percentiles is not None:
            self.percentiles[index] = percentiles_of(numbers, self.ordered)[which]
        self.changes.note(rows)

    def _encoded(self, values: list[Any]) -> tuple[Ints, Floats]:
        if set(map(type, values)) <= {str, int, float} and "" not in values:
            labels, counts, numbers = list(map(label_of, values)), [1] * len(values), map(number_of, values)
        else:
            entries = list(map(_entries_of, values))
            each_ones = [dict.fromkeys(map(label_of, own)) for own in entries]
            labels, counts = list(chain.from_iterable(each_ones)), list(map(len, each_ones))
            numbers = map(number_of, (own[0] if len(own) == 1 else None for own in entries))
        new = [label for label in dict.fromkeys(labels) if label not in self.vocabulary]
        self.vocabulary.update(zip(new, range(len(self._labels), len(self._labels) + len(new)), strict=True))
        self._labels += new
        if (missing := max(counts) - self.codes.shape[1]) > 0:
            self.codes = np.pad(self.codes, ((0, 0), (0, missing)), constant_values=-1)
            self.changes.note_all()
        codes = np.full((len(values), self.codes.shape[1]), -1, np.int32)
        codes[np.arange(codes.shape[1]) < np.array(counts)[:, None]] = [
            self.vocabulary[each] for each in labels
        ]
        return codes, np.fromiter(numbers, float, len(values))

    def drop_unused_labels(self) -> None:
        """Prices and times never stop bringing new labels. This acts each time that they have doubled."""
        if len(self._labels) > 2 * self._labels_in_use + SPARE_LABELS:
            used = np.flatnonzero(np.bincount(self.codes[self.codes >= 0]))
            if 4 * len(used) < 3 * len(self._labels):
                self._keep_labels(used)
            self._labels_in_use = len(used)

    def _keep_labels(self, used: Ints) -> None:
        numbering = np.full(len(self._labels) + 1, -1, np.int32)
        numbering[used] = np.arange(len(used))
        self.codes, self._labels = numbering[self.codes], [self._labels[code] for code in used.tolist()]
        self.vocabulary = {label: code for code, label in enumerate(self._labels)}
        self.changes.note_all()

    def rank(self) -> Floats:
        """Takes `percentiles` among today's numbers. Until the next time, edits are placed among those."""
        if self.percentiles is None or self._ranked_at != self.changes.count:
            # numpy sorts several times more slowly beside NaN.
            [known] = (~np.isnan(self.numbers)).nonzero()
            order = known[self.numbers[known].argsort()]
            self.ordered, self.percentiles = self.numbers[order], np.zeros(len(self.numbers))
            is_first = np.append(True, self.ordered[1:] != self.ordered[:-1])[: len(order)]
            self.percentiles[order] = percentiles_of(self.ordered[is_first], self.ordered)[
                is_first.cumsum() - 1
            ]
            self.rankings.note_all()
            self._ranked_at = self.changes.count
        return self.percentiles

    def forget_percentiles(self) -> None:
        self.percentiles = None

    def part(self, rows: Ints, is_to_change: bool) -> "Field":
        """A copy of some rows. It shares this field's labels, unless it `is_to_change`."""
        part = Field()
        part.vocabulary, part._labels = self.vocabulary, self._labels
        part.codes, part.numbers = self.codes.take(rows, axis=0), self.numbers[rows]
        if is_to_change:
            part._keep_labels(np.unique(part.codes[part.codes >= 0]))
        return part

    def has_any(self, values: list[Any], rows: int) -> Mask:
        known = self.vocabulary
        # Most values are their own label.
        labels = [value if value in known else label_of(value) for value in values]
        wanted = [known[label] for label in labels if label in known]
        if not wanted:
            return np.zeros(rows, bool)
        if len(wanted) == 1:
            hits = self.codes[:rows] == wanted[0]
        else:
            is_wanted = np.zeros(len(self.vocabulary) + 1, bool)
            is_wanted[wanted] = True
            hits = is_wanted.take(self.codes[:rows])
        # numpy is slow to reduce short rows.
        return np.asarray(reduce(np.logical_or, hits.T) if hits.shape[1] < 16 else hits.any(axis=1))


def within_bounds(numbers: Floats, condition: Condition) -> Mask:
    bounds = condition.gt, condition.gte, condition.lt, condition.lte
    tests = [
        compare(numbers, bound)
        for compare, bound in zip(COMPARISONS, bounds, strict=True)
        if bound is not None
    ]
    return all_of(tests, len(numbers))


def all_of(masks: list[Mask], rows: int) -> Mask:
    return reduce(np.logical_and, masks) if masks else np.ones(rows, bool)


def percentiles_of(values: Floats, ordered: Floats) -> Floats:
    """From 0 for the lowest of `ordered` to 1 for the highest. Equal values share their mean. NaN has 0."""
    ranks = (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") - 1) / 2
    shares = np.minimum(np.maximum(ranks / (len(ordered) - 1), 0), 1) if len(ordered) > 1 else 0.5
    return np.where(np.isnan(values), 0.0, shares)
