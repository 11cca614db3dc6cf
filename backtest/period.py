"""The requests of a backtest's test period."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain
from typing import NamedTuple

from slatepace.backtest.logged_policy import exposure_visits
from slatepace.backtest.off_policy import Exposure
from slatepace.backtest.surfaces import Surfaces
from slatepace.backtest.visits import Visit, VisitSettings, logged_requests, session_starts, with_outcomes
from slatepace.files.log import Log
from slatepace.schemas.errors import SettingsError
from slatepace.schemas.fields import DAY
from slatepace.schemas.policy import DEFAULT_SURFACE


class RequestSample(NamedTuple):
    """The requests to judge, and those that are replayed only for the logged `exposures` behind them.

    `left_out` says how many requests were for other surfaces, if any were.
    """

    source: str
    judged: list[Visit]
    unjudged: list[Visit]
    exposures: dict[Exposure, Visit]
    left_out: str


def sample_requests(
    log: Log, since: float, until: float, settings: VisitSettings, types: Collection[str], surfaces: Surfaces
) -> RequestSample:
    others = Counter[str]()
    source, requests = requests_in(log, since, until, settings, surfaces, others)
    judged = with_outcomes(log, requests, types, settings, until)
    left_out = ", ".join(f"{count:,} for {name!r:.60}" for name, count in others.most_common(5))
    if left_out and not judged:
        names = " or ".join(repr(each.name) for each in surfaces.policies)
        raise SettingsError(f"no request after the split is for the surface {names}; there are {left_out}")
    exposures, unjudged = exposure_visits(log, since, until, types, judged, settings, surfaces)
    if not judged and not unjudged:
        raise SettingsError("there is no request, session or logged propensity after the split to judge on")
    return RequestSample(source, judged, unjudged, exposures, left_out)


def all_traffic(
    log: Log, since: float, until: float, settings: VisitSettings, surfaces: Surfaces
) -> list[Visit]:
    """Every request, for the rules that count over traffic, from a week earlier so that they can forecast."""
    periods = (since - 7 * DAY, since), (since, until)
    return [
        visit for period in periods for visit in requests_in(log, *period, settings, surfaces, Counter())[1]
    ]


def requests_in(
    log: Log, since: float, until: float, settings: VisitSettings, surfaces: Surfaces, others: Counter[str]
) -> tuple[str, Iterator[Visit]]:
    """The log's own requests, or else its sessions' starts. Those for other surfaces go into `others`."""

    def own(visits: Iterator[Visit]) -> Iterator[Visit]:
        for visit in visits:
            if surfaces.takes(visit):
                yield surfaces.dealt(visit)
            else:
                others[visit.request.surface or DEFAULT_SURFACE] += 1

    for name, source in (("the log", logged_requests), ("session starts", session_starts)):
        visits = source(log, since, until, settings)
        if first := next(visits, None):
            return name, own(chain([first], visits))
    return "nowhere", iter(())
