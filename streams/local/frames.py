"""Data frames of any library: a frame of scores as lists of candidates, and their slates as its rows."""

from collections.abc import Collection, Iterator
from typing import Any, Generic

import narwhals as nw
import numpy as np
from narwhals.typing import IntoDataFrameT

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.decoding.lists import ScoredLists, are_regular
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.schemas.candidates import CandidateList, OwnFields, fields_of_columns, ids_of_column
from slatepace.schemas.errors import MessageError
from slatepace.schemas.fields import MAX_CANDIDATES, plain_name
from slatepace.schemas.outputs import Recommendation
from slatepace.streams.local.arguments import column_values
from slatepace.streams.local.frame_columns import comparable, differs_from, numbered

KEY_COLUMNS = ("user_id", "item_id", "score")
ROWS_READ_TOGETHER = 100_000


class ScoreFrame(Generic[IntoDataFrameT]):
    """A frame with a row for each user, candidate and score. `users` are in the order of their first rows.

    Each user's rows are one of `lists`, whose items are numbered by their first rows too.
    """

    def __init__(self, native: IntoDataFrameT) -> None:
        try:
            frame: nw.DataFrame[Any] = nw.from_native(native, eager_only=True)
        except TypeError:
            raise MessageError(f"scores: should be a data frame, not a {type(native).__name__}") from None
        # Arrow cannot take rows of string views, which is how polars hands it text.
        if frame.implementation.is_pyarrow() and "_view" in str(frame.to_arrow().schema):
            frame = nw.from_native(frame.to_polars().to_arrow(), eager_only=True)
        self._frame: nw.DataFrame[Any] = frame
        if missing := [name for name in KEY_COLUMNS if name not in frame.columns]:
            raise MessageError(f"scores: no column {missing[0]!r}; it needs {', '.join(KEY_COLUMNS)}")
        self._fields = [name for name in frame.columns if name not in KEY_COLUMNS]
        users, firsts = numbered(comparable(frame["user_id"]))
        self.users = column_values(frame["user_id"][firsts])
        items, self._item_rows = numbered(comparable(frame["item_id"]))
        is_numeric = frame["score"].dtype.is_numeric()
        scores = frame["score"].cast(nw.Float64).to_numpy() if is_numeric else np.full(len(frame), np.nan)
        _, entries, starts = QuotaClasses.of(users)
        self.lists = ScoredLists(entries, starts[: len(self.users) + 1], items, np.array(scores, float))

    def items(self) -> tuple[list[str], OwnFields]:
        """Each item's id, and its fields in its first row. Raises ValueError if one is invalid."""
        firsts = self._frame.select("item_id", *self._fields)[self._item_rows]
        ids, *fields = map(column_values, firsts.iter_columns())
        return ids_of_column(ids), fields_of_columns(dict(zip(self._fields, fields, strict=True)))

    def regular_lists(self, fields: Collection[str]) -> Mask:
        """The lists of distinct items with finite scores, whose rows agree with `items` on these fields."""
        firsts, items = self._item_rows, self.lists.items
        is_odd, is_described = np.zeros(len(items), bool), np.zeros(len(items), bool)
        for name in self._fields:
            is_described |= ~self._frame[name].is_null().to_numpy()
            if plain_name(str(name)) in fields:
                is_odd |= differs_from(comparable(self._frame[name]), firsts, items)
        if is_described.any() and not is_described.all():
            is_odd |= is_described != is_described[firsts][items]
        is_short_enough = np.diff(self.lists.starts) <= MAX_CANDIDATES
        return are_regular(self.lists[:], len(self._item_rows), is_odd) & is_short_enough

    def columns(self, numbers: Ints) -> Iterator[tuple[list[Any], list[Any], dict[str, list[Any]]]]:
        """The ids, scores and fields of each of these lists, unchecked."""
        ends = np.diff(self.lists.starts)[numbers].cumsum()
        cuts = np.flatnonzero(np.diff(ends // ROWS_READ_TOGETHER)) + 1
        for part in np.split(numbers, cuts) if len(numbers) else ():
            entries, start = [self.lists.entries_of(number) for number in part.tolist()], 0
            rows = self._frame.select("item_id", "score", *self._fields)[np.concatenate(entries)]
            columns = list(map(column_values, rows.iter_columns()))
            for own in entries:
                ids, scores, *fields = (column[start : start + len(own)] for column in columns)
                start += len(own)
                yield ids, scores, dict(zip(self._fields, fields, strict=True))

    @staticmethod
    def places_in(candidates: CandidateList, answer: Recommendation) -> list[int]:
        """The places of the items served. Of a candidate's repeated rows, that with the best score."""
        place_of = dict(zip(candidates.ids, range(len(candidates)), strict=True))
        if len(place_of) < len(candidates):
            scores: list[Any] = candidates.scores
            scored = [place for place, score in enumerate(scores) if score is not None and score == score]
            place_of |= {candidates.ids[place]: place for place in sorted(scored, key=scores.__getitem__)}
        return [place_of[item.item_id] for item in answer.items]

    def chosen(self, places: Ints) -> IntoDataFrameT:
        """The rows at each list's row of `places`, which is padded with −1."""
        numbers, positions = np.nonzero(places >= 0)
        rows = self.lists.entries[self.lists.starts[numbers] + places[numbers, positions]]
        position = nw.new_series("position", positions + 1, nw.Int64, backend=self._frame.implementation)
        return nw.maybe_reset_index(self._frame[rows]).with_columns(position).to_native()
