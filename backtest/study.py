"""A whole backtest: split, train, replay, judge."""

import time
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from slatepace.agents.decode import Work
from slatepace.agents.router import MOST_CLOCK_SKEW
from slatepace.backtest.comparison import compare
from slatepace.backtest.curves import CurveProbe
from slatepace.backtest.logged_policy import exposure_questions, off_policy_estimates
from slatepace.backtest.matching import checked_match_counts
from slatepace.backtest.pricing import Judge, in_a_sentence
from slatepace.backtest.questions import Asking, Question, answered, logged_requests, session_starts
from slatepace.backtest.recording import POLICY, Recording
from slatepace.backtest.results import Contrast, Results, Weaknesses
from slatepace.backtest.steadiness import SteadinessProbe
from slatepace.backtest.tuning import ALWAYS, EVERY_METHOD
from slatepace.engine.models.scorer import Model
from slatepace.files.log import Log
from slatepace.schemas.errors import InputError
from slatepace.schemas.fields import POSITIVE_TYPES, Time
from slatepace.schemas.outputs import EVERYONE
from slatepace.schemas.policy import Policy

RELEVANCE_ONLY, NO_OBJECTIVES, OTHER = "relevance only", "the policy without objectives", "the other policy"
DEFAULT_SPLIT = 0.8


class Study(Asking):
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
    questions: list[Question]
    curves: CurveProbe


def split_time(log: Log, study: Study, model: Model | None) -> float:
    times = np.fromiter((event.timestamp for event in log.events() if event.timestamp < study.until), float)
    if not len(times):
        raise InputError("the log has no events")
    split = DEFAULT_SPLIT if study.split is None else study.split
    split = float(np.quantile(times, split, method="lower")) if 0 < split < 1 else split
    if model and (trained_until := model.card.trained_until) is not None and trained_until >= split:
        if study.split is not None or trained_until >= times[-1]:
            raise InputError(
                "the model was trained on events after the split, so it has seen the answers; "
                f"leave out --model, or train it with --until {split:.0f}"
            )
        return float(times[times > trained_until][0])
    return split


def _variants(policy: Policy) -> dict[str, Policy]:
    variants = {POLICY: policy, NO_OBJECTIVES: policy.changed(relevance_budget=0)}
    no_exploring = policy.new_items.model_copy(update={"explore_share": 0.0})
    variants[RELEVANCE_ONLY] = policy.changed(
        relevance_budget=0, quota=[], frequency_cap=[], new_items=no_exploring
    )
    for rule in policy.rules:
        others = {
            key: [each for each in getattr(policy, key) if each is not rule]
            for key in ("quota", "frequency_cap")
        }
        variants[f"without {rule.name}"] = policy.changed(**others)
    return variants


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
    split, until = split_time(log, study, model), study.until
    types = policy.positive_types or (model.card.positive_types if model else POSITIVE_TYPES)
    source, questions = (
        "the log",
        answered(log, logged_requests(log, split, until, study), types, study, until),
    )
    if not questions:
        source, questions = (
            "session starts",
            answered(log, session_starts(log, split, until, study), types, study, until),
        )
    exposures, unjudged = exposure_questions(log, split, until, types, questions, study)
    if not questions and not unjudged:
        raise InputError("there is no request, session or logged propensity after the split to judge on")
    model = model or (train(split) if train else None)
    probe = SteadinessProbe(policy.objectives)

    def watch(work: Work, question: Question) -> None:
        probe.watch(work)
        curves.watch(work.task, question)

    everything = sorted([*questions, *unjudged], key=lambda question: question.time)
    recording = Recording(_variants(policy), watch)
    snapshot = recording.run(log, model, everything).snapshot
    results = Results(
        answer="The log has no sessions to judge slates on, so only the off-policy estimates speak.",
        split=split,
        k=max(question.request.k for question in everything),
        requests=len(questions),
        users=len({question.request.user_id for question in questions}),
        requests_from=source,
        model_version=snapshot.model_version,
        policy_version=policy.resolved_version(),
        matching_items=counts,
        off_policy=off_policy_estimates(exposures, recording, (POLICY, RELEVANCE_ONLY), study.seed),
        front=snapshot.fronts.get(EVERYONE),
    )
    if questions:
        judge = Judge(questions, study.seed)
        _price(results, judge, recording, policy, log, curves.name)
        if other:
            rival = Recording({POLICY: other})
            rival.run(log, model, questions)
            before, after = (judge.slates(each.served(POLICY, questions), "") for each in (rival, recording))
            results.contrasts.insert(
                0, Contrast(before=OTHER, after=POLICY, changes=judge.changes(before, after))
            )
        lead = results.contrasts if other or not results.prices else results.prices
        results.answer = in_a_sentence(
            next((p for p in lead if getattr(p, "rule", None) == curves.name), lead[0])
        )
        priced, unpriced = (
            [each.slate for each in recording.served(label, questions)] for label in (POLICY, NO_OBJECTIVES)
        )
        results.steadiness = probe.result([each.request.request_id for each in questions], priced, unpriced)
        entrants = EVERY_METHOD if study.every_method else ALWAYS
        results.comparison = compare(
            curves.bench, entrants, curves.levels, curves.label, curves.level, study.seed
        )
    return Findings(results, curves.tuned(results.comparison), recording, questions, curves)


def _price(
    results: Results, judge: Judge, recording: Recording, policy: Policy, log: Log, studied: str
) -> None:
    def served(label: str) -> Sequence:
        return recording.served(label, judge.questions)

    results.prices = [
        judge.price(rule, served(f"without {rule.name}"), served(POLICY)) for rule in policy.rules
    ]
    slates = {
        label: judge.slates(served(label), studied) for label in (RELEVANCE_ONLY, NO_OBJECTIVES, POLICY)
    }
    results.served = {label: each.measures(judge.bootstrap) for label, each in slates.items()}
    results.contrasts = [
        Contrast(before=label, after=POLICY, changes=judge.changes(slates[label], slates[POLICY]))
        for label in ([RELEVANCE_ONLY, NO_OBJECTIVES] if policy.rules else [RELEVANCE_ONLY])
    ]
    results.weaknesses = Weaknesses(**recording.weaknesses)
    rule = studied or next((each.name for each in policy.rules), "")
    titles = {item.item_id: item.title for item in log.items if item.title}
    results.examples = judge.examples(
        rule, served(f"without {rule}" if rule else RELEVANCE_ONLY), served(POLICY), titles
    )
