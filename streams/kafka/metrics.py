"""What a worker tells Prometheus. Labels hold topic, rule and surface names, never ids."""

from collections import Counter as Tally
from collections.abc import Sequence
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from slatepace.ranking.delivery import mean_multiplier
from slatepace.schemas.events import AnyEvent
from slatepace.schemas.fields import EventType
from slatepace.schemas.outputs import Recommendation
from slatepace.schemas.policy import DEFAULT_SURFACE
from slatepace.schemas.rules import Quota
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.topics import INPUTS

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1, 2.5, 10, 30, 120)

READY = Gauge("slatepace_ready", "1 while the worker has its snapshot and tables")
LAG = Gauge("slatepace_lag_records", "Records not yet fetched", ["topic", "partition"])
EVENTS = Counter("slatepace_events", "Events handled, redeliveries included", ["type"])
DWELL = Counter("slatepace_dwell_seconds", "Total dwell of the events that report one")
DWELL_EVENTS = Counter("slatepace_dwell_events", "Events that report a dwell")
ANSWERS = Counter("slatepace_answers", "Recommendations sent", ["surface", "degraded"])
LATENCY = Histogram("slatepace_answer_seconds", "From a request's append to its answer", buckets=SECONDS)
QUOTAS = Counter("slatepace_quota_outcomes", "Quota outcomes of slates", ["surface", "quota", "met"])
QUOTA_MATCHES = Gauge("slatepace_quota_matching_items", "Catalogue items that a rule matches", ["quota"])
REMOVED = Counter("slatepace_removed_candidates", "Candidates removed from slates", ["surface", "cause"])
BOOSTED = Counter("slatepace_boosted_items", "Served items that a boost applied to", ["surface", "boost"])
PACED = Gauge("slatepace_paced_rule", "How a rule over traffic stands", ["kind", "rule", "figure"])
DEAD_LETTERS = Counter("slatepace_dead_letters", "Messages refused", ["topic"])
CHECKPOINTS = Histogram("slatepace_checkpoint_seconds", "Time to save one partition", buckets=SECONDS)
FRONTS_BUILT = Counter("slatepace_fronts_built", "Fronts that this worker built", ["outcome"])
FRONT_AGE = Gauge("slatepace_front_age_seconds", "Time since a front was published", ["which"])
MODEL_LOADS = Counter("slatepace_model_reloads", "Changes to the model file", ["outcome"])

# Prometheus sees no increase in a series whose first sample is already 1.
for counter, values in (
    (DEAD_LETTERS, INPUTS),
    (EVENTS, get_args(EventType)),
    (FRONTS_BUILT, ("built", "failed")),
    (MODEL_LOADS, ("loaded", "refused")),
):
    for value in values:
        counter.labels(value)


def count_events(events: Sequence[AnyEvent]) -> None:
    for kind, count in Tally([event.type for event in events]).items():
        EVENTS.labels(kind).inc(count)
    if dwells := [event.dwell_ms for event in events if event.dwell_ms is not None]:
        DWELL.inc(sum(dwells) / 1000)
        DWELL_EVENTS.inc(len(dwells))


def count_answers(answers: Sequence[Recommendation], seconds: Sequence[float]) -> None:
    for each in seconds:
        LATENCY.observe(max(0.0, each))
    for labels, count in Tally((answer.surface, answer.degraded or "no") for answer in answers).items():
        ANSWERS.labels(*labels).inc(count)
    slates = [row for answer in answers for row in answer.rows or [answer]]
    for counter, field in ((REMOVED, "removed"), (BOOSTED, "boosted")):
        totals = Tally[tuple[str, str]]()
        for slate in slates:
            for name, count in getattr(slate, field).items():
                totals[slate.surface, name] += count
        for (surface, name), count in totals.items():
            counter.labels(surface, name).inc(count)
    outcomes = Tally((slate.surface, quota.name, quota.met) for slate in slates for quota in slate.quotas)
    for surface, name in {outcome[:2] for outcome in outcomes}:
        QUOTAS.labels(surface, name, "true").inc(outcomes[surface, name, True])
        QUOTAS.labels(surface, name, "false").inc(outcomes[surface, name, False])


def report_paces(snapshot: Snapshot) -> None:
    PACED.clear()
    for key, (variant, spec, _) in snapshot.paced.items():
        if pace := snapshot.pace_of(key, spec):
            kind = spec.kind if isinstance(spec, Quota) else "campaign"
            is_own = kind != "campaign" and variant.name != DEFAULT_SURFACE
            figures = {"target": pace.target, "achieved": pace.achieved, "multiplier": mean_multiplier(pace)}
            for figure, value in figures.items():
                PACED.labels(kind, f"{variant.name}/{spec.name}" if is_own else spec.name, figure).set(value)
