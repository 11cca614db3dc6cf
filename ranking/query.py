"""The input of `rank`: a request, with its user and its policy."""

from collections.abc import Sequence
from typing import NamedTuple

from slatepace.schemas.inputs import Request, Row
from slatepace.schemas.policy import Policy
from slatepace.schemas.rules import RuleSpec
from slatepace.state.records import User
from slatepace.state.snapshot import Snapshot, Variant
from slatepace.state.traffic import TrafficPart
from slatepace.state.user import group_of


class Query(NamedTuple):
    """A request and the state that its slate depends on, besides the snapshot.

    `traffic` has what its partition has spent of campaigns. A stale query has waited too long, and gets a
    cheap answer. The query of a page's `row` has the items that earlier rows put `on_page`.
    With `without`, it asks what the slate would be if those rules were gone and all else stayed the same.
    """

    request: Request
    user: User
    variant: Variant
    group: str
    now: float
    traffic: TrafficPart | None
    is_stale: bool
    row: Row | None = None
    on_page: Sequence[str] = ()
    # The share of a request's work that may go into settling quotas that conflict. A page's rows divide it.
    effort: float = 1.0
    without: Sequence[RuleSpec] | None = None

    @classmethod
    def of(
        cls,
        request: Request,
        user: User,
        snapshot: Snapshot,
        traffic: TrafficPart | None = None,
        variant: Variant | None = None,
        is_stale: bool = False,
    ) -> "Query":
        """`variant` replaces the policy that the request's surface and arm would get."""
        if not request.personalize:
            request = request.model_copy(update={"history": None})
        variant = variant or snapshot.variant_for(request)
        now = max(snapshot.sums.clock, 0) if request.timestamp is None else request.timestamp
        return cls(request, user, variant, request.group or group_of(user), now, traffic, is_stale)

    @property
    def policy(self) -> Policy:
        return self.variant.policy
