"""Data frames of any library: a frame of scores as requests, and their answers as its rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Generic

import narwhals as nw
from narwhals.typing import IntoDataFrameT

from slatepace.schemas.errors import MessageError
from slatepace.schemas.fields import as_text
from slatepace.schemas.outputs import Recommendation

KEY_COLUMNS = ("user_id", "item_id", "score")


def column_values(column: nw.Series[Any]) -> list[Any]:
    """A column as plain Python values, with None for each library's own kind of null."""
    values = column.to_list()
    if column.dtype == nw.Object:
        values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    if column.null_count():
        values = [
            None if is_null else value
            for value, is_null in zip(values, column.is_null().to_list(), strict=True)
        ]
    return values


class ScoreFrame(Generic[IntoDataFrameT]):
    """A frame with a row for each user, candidate and score. Users keep the order of their first rows."""

    def __init__(self, native: IntoDataFrameT) -> None:
        try:
            self._frame = nw.from_native(native, eager_only=True)
        except TypeError:
            raise MessageError(f"scores: should be a data frame, not a {type(native).__name__}") from None
        if missing := [name for name in KEY_COLUMNS if name not in self._frame.columns]:
            raise MessageError(f"scores: no column {missing[0]!r}; it needs {', '.join(KEY_COLUMNS)}")
        self._columns = {column.name: column_values(column) for column in self._frame.iter_columns()}
        self._rows_of: dict[Any, list[int]] = defaultdict(list)
        for row, user_id in enumerate(self._columns.pop("user_id")):
            self._rows_of[user_id].append(row)

    def requests(self) -> Iterator[dict[str, Any]]:
        for user_id, rows in self._rows_of.items():
            candidates = [{name: values[row] for name, values in self._columns.items()} for row in rows]
            yield {"user_id": user_id, "candidates": candidates}

    def chosen(self, answers: Sequence[Recommendation]) -> IntoDataFrameT:
        """The rows of the items served. Of a candidate's repeated rows, that with the best score."""
        ids, scores, chosen, positions = self._columns["item_id"], self._columns["score"], [], []
        for rows, answer in zip(self._rows_of.values(), answers, strict=True):
            row_of = {as_text(ids[row]): row for row in rows}
            if len(row_of) < len(rows):
                scored = [row for row in rows if scores[row] is not None and scores[row] == scores[row]]
                row_of |= {as_text(ids[row]): row for row in sorted(scored, key=scores.__getitem__)}
            chosen += [row_of[item.item_id] for item in answer.items]
            positions += [item.position for item in answer.items]
        position = nw.new_series("position", positions, nw.Int64, backend=self._frame.implementation)
        return nw.maybe_reset_index(self._frame[chosen]).with_columns(position).to_native()
