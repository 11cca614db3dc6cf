"""A whole backtest: split, train, replay, judge."""

import time
from collections.abc import Callable, Collection
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from slatepace.backtest.comparison import compare
from slatepace.backtest.costs import Judge
from slatepace.backtest.curves import CurveProbe
from slatepace.backtest.logged_policy import exposure_visits, off_policy_estimates
from slatepace.backtest.matching import checked_match_counts
from slatepace.backtest.recording import POLICY, RELEVANCE_ONLY, Recording, variants_of
from slatepace.backtest.results import Results
from slatepace.backtest.steadiness import SteadinessProbe
from slatepace.backtest.summary import add_costs
from slatepace.backtest.tuning import ALWAYS, EVERY_METHOD
from slatepace.backtest.visits import Visit, VisitSettings, answered, logged_requests, session_starts
from slatepace.engine.models.scorer import Model
from slatepace.files.log import Log
from slatepace.ranking.decode import DecodedSlate
from slatepace.schemas.errors import SettingsError
from slatepace.schemas.fields import MOST_CLOCK_SKEW, Time
from slatepace.schemas.outputs import EVERYONE
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import positive_types_of

DEFAULT_SPLIT = 0.8


class Study(VisitSettings):
    """`split` is a share of the events, or a time. `quota` names the one whose curves are drawn."""

    split: Annotated[Annotated[float, Field(gt=0, lt=1)] | Time, Field(union_mode="left_to_right")] | None = (
        None
    )
    until: Time = Field(default_factory=lambda: time.time() + MOST_CLOCK_SKEW)
    quota: str | None = None
    every_method: bool = False


class Findings(NamedTuple):
    results: Results
    tuned_policy: Policy
    recording: Recording
    visits: list[Visit]


def split_time(log: Log, study: Study, model: Model | None) -> float:
    times = np.fromiter((event.timestamp for event in log.events() if event.timestamp < study.until), float)
    if not len(times):
        raise SettingsError("the log has no events")
    split = DEFAULT_SPLIT if study.split is None else study.split
    split = float(np.quantile(times, split, method="lower")) if 0 < split < 1 else split
    if model and (trained_until := model.card.trained_until) is not None and trained_until >= split:
        if study.split is not None or trained_until >= times[-1]:
            raise SettingsError(
                "the model was trained on events after the split, so it has seen the answers; "
                f"leave out --model, or train it with --until {split:.0f}"
            )
        return float(times[times > trained_until][0])
    return split


def visits_for(log: Log, study: Study, positive_types: Collection[str]) -> tuple[str, list[Visit]]:
    """The log's own requests after `study.split`, which must be a time, or else its sessions' starts."""
    for name, source in (("the log", logged_requests), ("session starts", session_starts)):
        asked = source(log, study.split or 0, study.until, study)
        if visits := answered(log, asked, positive_types, study, study.until):
            return name, visits
    return "nowhere", []


def run_backtest(
    log: Log,
    policy: Policy,
    study: Study,
    model: Model | None = None,
    train: Callable[[float], Model | None] | None = None,
    other: Policy | None = None,
) -> Findings:
    """Without a `model`, `train` is asked for one that has seen only events before the split."""
    counts, curves = checked_match_counts(policy, log), CurveProbe(policy, study.quota, study.every_method)
    if other:
        checked_match_counts(other, log)
    split = split_time(log, study, model)
    types = positive_types_of(policy, model)
    source, visits = visits_for(log, study.model_copy(update={"split": split}), types)
    exposures, unjudged = exposure_visits(log, split, study.until, types, visits, study)
    if not visits and not unjudged:
        raise SettingsError("there is no request, session or logged propensity after the split to judge on")
    model = model or (train(split) if train else None)
    probe = SteadinessProbe(policy.objectives)

    def watch(slate: DecodedSlate, visit: Visit) -> None:
        probe.watch(slate)
        curves.watch(slate, visit)

    everything = sorted([*visits, *unjudged], key=lambda visit: visit.time)
    recording = Recording(variants_of(policy), watch)
    snapshot = recording.run(log, model, everything).snapshot
    results = Results(
        answer="The log has no sessions to judge slates on, so only the off-policy estimates speak.",
        split=split,
        k=max(visit.request.k for visit in everything),
        requests=len(visits),
        users=len({visit.user for visit in visits}),
        requests_from=source,
        model_version=snapshot.model_version,
        policy_version=policy.resolved_version(),
        matching_items=counts,
        off_policy=off_policy_estimates(exposures, recording, (POLICY, RELEVANCE_ONLY), study.seed),
        front=snapshot.fronts.get(EVERYONE),
    )
    if visits:
        compared = Recording({POLICY: other}) if other else None
        if compared:
            compared.run(log, model, visits)
        titles = {item.item_id: item.title for item in log.items if item.title}
        add_costs(results, Judge(visits, study.seed), recording, compared, policy, curves.name, titles)
        results.steadiness = probe.result(visits, recording)
        entrants = EVERY_METHOD if study.every_method else ALWAYS
        results.comparison = compare(
            curves.bench, entrants, curves.levels, curves.label, curves.level, study.seed
        )
    return Findings(results, curves.tuned(results.comparison), recording, visits)
