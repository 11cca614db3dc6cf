"""A request with `rows` is a page: a query for each row, and one answer for them all."""

from collections.abc import Sequence
from typing import Any

from slatepace.ranking.answer import Answer
from slatepace.ranking.pacing import PacingRecord
from slatepace.ranking.query import Query
from slatepace.schemas.inputs import Row
from slatepace.state.snapshot import Snapshot


def row_query(page: Query, row: Row, earlier: Sequence[Answer], snapshot: Snapshot) -> Query:
    """The row's own fields replace the page's, except that it must pass both filters."""
    own = {name: value for name, value in row if value is not None and name not in ("name", "filter")}
    request = page.request.model_copy(update=own | {"rows": None})
    variant = snapshot.variant_for(request)
    # A preview's policy stands in for that of the page's surface, in each row that has that surface.
    if variant is snapshot.variant_for(page.request):
        variant = page.variant
    taken = [item.item_id for answer in earlier for item in answer.recommendation.items]
    effort = 1 / len(page.request.rows or [row])
    return page._replace(request=request, variant=variant, row=row, effort=effort, on_page=taken)


def page_answer(rows: Sequence[Answer]) -> Answer:
    """`items` has every row's in turn, so that whatever counts served items counts a page's too."""
    answers = [row.recommendation for row in rows]
    items = [item for answer in answers for item in answer.items]
    whole: dict[str, Any] = {
        "name": None,
        "rows": answers,
        "items": items,
        "quotas": [],
        "objectives": {},
        "removed": {},
        "boosted": {},
    }
    # An item's best fate in any row is its fate on the page.
    why = {
        item: min((each.why[item] for each in answers), key=lambda why: why.order) for item in answers[0].why
    }
    slates = [slate for row in rows if row.pacing_record for slate in row.pacing_record.slates]
    record = PacingRecord(answers[0].request_id, slates) if slates else None
    return Answer(answers[0].model_copy(update=whole | {"why": why}), record)
