"""Asks the policy for a slate at each logged impression that has a propensity."""

from collections.abc import Collection, Sequence

from slatepace.backtest.off_policy import Exposure, OffPolicy, estimate_policy, logged_exposures
from slatepace.backtest.recording import Recording
from slatepace.backtest.surfaces import Surfaces
from slatepace.backtest.visits import Visit, VisitSettings
from slatepace.files.log import Log
from slatepace.schemas.fields import MAX_K
from slatepace.schemas.inputs import Request

MOST_SLATES = 10_000


def exposure_visits(
    log: Log,
    since: float,
    until: float,
    types: Collection[str],
    judged: Sequence[Visit],
    settings: VisitSettings,
    surfaces: Surfaces,
) -> tuple[dict[Exposure, Visit], list[Visit]]:
    """The visit behind each exposure, and those among them that are not judged anyway."""
    if not log.index.has_propensities(since, until):
        return {}, []
    events = log.index.events(since, until, {"impression", *types})
    exposures = [each for each in logged_exposures(events, types) if each.position <= MAX_K]
    names = {each.request_id for each in exposures}
    logged = {request.request_id: request for request in log.requests() if request.request_id in names}
    k = settings.k or max((exposure.position for exposure in exposures), default=1)
    known, added, behind = {each.request.request_id: each for each in judged}, dict[str, Visit](), {}
    for exposure in exposures:
        user = exposure.user_id
        name = exposure.request_id or f"impressions of {(user or 'guests')[:200]}@{exposure.timestamp:.6f}"
        if name not in known and len(added) < MOST_SLATES:
            request = logged.get(name) or Request(request_id=name, user_id=user, k=k)
            time = min(request.timestamp or exposure.timestamp, exposure.timestamp)
            visit = Visit(
                request.model_copy(update={"timestamp": time}), time, name in logged, is_judged=False
            )
            if surfaces.takes(visit) and not request.rows:
                known[name] = added[name] = surfaces.dealt(visit)
        # An impression does not say which row of a page its position is in.
        if name in known and not known[name].request.rows:
            behind[exposure] = known[name]
    return behind, list(added.values())


def off_policy_estimates(
    behind: dict[Exposure, Visit], recording: Recording, labels: Sequence[str], seed: int
) -> dict[str, OffPolicy]:
    estimates = {}
    for label in labels if behind else ():
        slates = {
            e: each.slate.ids
            for e, each in zip(behind, recording.served(label, list(behind.values())), strict=True)
        }
        estimates[label] = estimate_policy(list(behind), slates.__getitem__, seed)
    return estimates
