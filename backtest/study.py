"""A whole backtest: split, train, replay, judge."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from slatepace.backtest.comparison import compare
from slatepace.backtest.costs import CostEstimator
from slatepace.backtest.curves import CurveProbe, studied_quota
from slatepace.backtest.logged_policy import off_policy_estimates
from slatepace.backtest.matching import checked_match_counts
from slatepace.backtest.period import all_traffic, requests_in, sample_requests
from slatepace.backtest.progress import Progress, unreported
from slatepace.backtest.recording import OTHER, POLICY, RELEVANCE_ONLY, Recording
from slatepace.backtest.results import Results
from slatepace.backtest.steadiness import SteadinessProbe
from slatepace.backtest.summary import add_costs
from slatepace.backtest.surfaces import Policies, Surfaces
from slatepace.backtest.tuning import ALWAYS, EVERY_METHOD
from slatepace.backtest.visits import Visit, VisitSettings, with_outcomes
from slatepace.engine.models.scorer import Model
from slatepace.files.log import Log
from slatepace.ranking.decode import DecodedSlate
from slatepace.schemas.errors import SettingsError
from slatepace.schemas.fields import MOST_CLOCK_SKEW, Time
from slatepace.schemas.outputs import EVERYONE, front_key
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import positive_types_of

DEFAULT_SPLIT = 0.8


class Study(VisitSettings):
    """A backtest's settings. `split` is a share of the events or a time, and `quota` gets the curves."""

    split: Annotated[Annotated[float, Field(gt=0, lt=1)] | Time, Field(union_mode="left_to_right")] | None = (
        None
    )
    until: Time = Field(default_factory=lambda: time.time() + MOST_CLOCK_SKEW)
    quota: str | None = None
    every_method: bool = False


class Findings(NamedTuple):
    """A backtest's results, and the slates behind them. `visits` has one for each row of a page."""

    results: Results
    tuned_policy: Policy
    recording: Recording
    visits: list[Visit]


def split_time(log: Log, study: Study, model: Model | None) -> float:
    times = log.index.event_times(study.until)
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
    """Where the requests after `study.split`, which must be a time, come from, and a sample of them."""
    source, requests = requests_in(log, study.split or 0, study.until, study, Surfaces(()), Counter())
    return source, with_outcomes(log, requests, positive_types, study, study.until)


def run_backtest(
    log: Log,
    policy: Policies,
    study: Study,
    model: Model | None = None,
    train: Callable[[float], Model | None] | None = None,
    other: Policies | None = None,
    progress: Progress = unreported,
) -> Findings:
    """Judges a policy, or one for each surface, alone or against `other` ones for the same surfaces.

    Without a `model`, `train` is asked for one that has seen only events before the split.
    """
    given = Surfaces(policy)
    variants = {POLICY: given} | ({OTHER: given.replaced_by(other)} if other else {})
    counts = {label: checked_match_counts(each.rules, log) for label, each in variants.items()}
    studied = studied_quota(given.rules, study.quota, study.every_method)
    split, types = split_time(log, study, model), positive_types_of(given.default, model)
    sample = sample_requests(log, split, study.until, study, types, given)
    visits, everything = sample.judged, sample.judged + sample.unjudged
    times = [visit.time for visit in everything]
    notes = [f"Requests left out: {sample.left_out}."] if sample.left_out else []
    for label, each in variants.items():
        variants[label], moved = each.brought_forward(min(times), max(times))
        notes += [f"“{name}” starts after the log ends, so it was brought forward." for name in moved]
    surfaces, model = variants[POLICY], model or (train(split) if train else None)

    owner = given.owner_of(studied)
    main = surfaces.served(owner.name)
    curves = CurveProbe(main, given.rules[studied].name if studied else None, study.every_method)
    probe = SteadinessProbe(main.objectives)

    def watch(slate: DecodedSlate, visit: Visit) -> None:
        if slate.query.policy.name == main.name and not visit.row:
            probe.watch(slate)
        curves.watch(slate, visit)

    recording = Recording(variants, watch, what_ifs=True)
    is_paced = any(each.paces_traffic for each in variants.values())
    traffic = all_traffic(log, split, study.until, study, given) if is_paced else []
    snapshot = recording.run(log, model, everything, traffic, progress).snapshot
    results = Results(
        answer="The log has no sessions to judge slates on, so only the off-policy estimates speak.",
        split=split,
        k=max(slate.request.k for visit in everything for slate in visit.slates()),
        requests=len(visits),
        users=len({visit.user for visit in visits}),
        requests_from=sample.source,
        model_version=snapshot.model_version,
        policy_version=", ".join(each.resolved_version() for each in given.given),
        matching_items=counts[POLICY],
        notes=list(dict.fromkeys(notes)),
        off_policy=off_policy_estimates(sample.exposures, recording, (POLICY, RELEVANCE_ONLY), study.seed),
        front=snapshot.fronts.get(front_key(EVERYONE, main.name)),
    )
    slates = [slate for visit in visits for slate in visit.slates()]
    if slates:
        titles = {item.item_id: item.title for item in log.items if item.title}
        add_costs(results, CostEstimator(slates, study.seed), recording, surfaces.rules, studied, titles)
        results.steadiness = probe.result(slates, recording)
        methods = EVERY_METHOD if study.every_method else ALWAYS
        results.comparison = compare(
            curves.sample, methods, curves.levels, curves.label, curves.level, study.seed, progress
        )
    return Findings(results, curves.tuned(owner, results.comparison), recording, slates)
