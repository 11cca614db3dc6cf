"""Replays a log under each set of policies, and keeps the slates that a backtest judges."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from slatepace.backtest.progress import Progress, unreported
from slatepace.backtest.served import Served, served_of, weaknesses_of
from slatepace.backtest.surfaces import Policies, Surfaces
from slatepace.backtest.visits import Visit, before_their_events
from slatepace.backtest.what_if import could_matter, page_again, relevance_only, without_objectives
from slatepace.engine.cores import on_every_core
from slatepace.engine.models.scorer import Model
from slatepace.files.log import Log
from slatepace.ranking.answer import Answer
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.rules import Rule
from slatepace.state.snapshot import Snapshot
from slatepace.streams.local.every_core import feed_on_every_core
from slatepace.streams.local.pipeline import Pipeline
from slatepace.streams.local.timeline import as_it_happened

POLICY, NO_OBJECTIVES, RELEVANCE_ONLY = "the policy", "the policy without objectives", "relevance only"
OTHER = "the other policy"
# The policy, except that no front's own slate is served: those were built with every rule in them.
EVERY_RULE = "with every rule"

Watcher = Callable[[DecodedSlate, Visit], None]


def without(rule: str) -> str:
    return f"without {rule}"


def _replay(log: Log, visits: Sequence[Visit], pipeline: Pipeline, progress: Progress, label: str) -> None:
    reading, serving = f"Replaying events for {label}", f"Serving requests with {label}"
    messages = as_it_happened(
        before_their_events(log.event_rows(), visits), log.item_versions, hides_future=True
    )
    leading, answered = log.events_before(visits[0].time) if visits else 0, 0
    for output in feed_on_every_core(pipeline, messages, leading, partial(progress, reading)):
        if type(output) is Answer:
            progress(serving, (answered := answered + 1) / len(visits))


class Recording:
    """The slates of some requests, by label. Each of `variants` is a replay of its own.

    `watch` is shown the slates of POLICY. With `what_ifs`, its requests are also ranked as NO_OBJECTIVES,
    RELEVANCE_ONLY and EVERY_RULE, and `without` each rule that applies. `reranked` counts those by label.
    """

    def __init__(
        self,
        variants: Mapping[str, Policies | Surfaces],
        watch: Watcher | None = None,
        what_ifs: bool = False,
    ) -> None:
        self._variants = {
            label: each if isinstance(each, Surfaces) else Surfaces(each) for label, each in variants.items()
        }
        self._watch, self._what_ifs = watch, what_ifs
        self._names = {id(rule): name for name, rule in self._variants[POLICY].rules.items()}
        self._served: dict[str, dict[object, Served]] = defaultdict(dict)
        self.weaknesses, self.reranked = Counter[str](), Counter[str]()

    def served(self, label: str, slates: Sequence[Visit]) -> list[Served]:
        """One for each of a visit's `slates()`."""
        return [self._served[label][each.key] for each in slates]

    def has(self, label: str, slate: Visit) -> bool:
        return slate.key in self._served[label]

    def run(
        self,
        log: Log,
        model: Model | None,
        visits: Sequence[Visit],
        traffic: Sequence[Visit] = (),
        progress: Progress = unreported,
    ) -> Pipeline:
        """Returns the pipeline of POLICY. The requests in `traffic` are served too, and not kept."""
        by_id = {visit.request.request_id: visit for visit in visits}
        others = (visit for visit in traffic if visit.request.request_id not in by_id)
        asked, pipelines = sorted([*visits, *others], key=lambda visit: visit.time), {}
        with on_every_core():
            for label in self._variants:
                pipelines[label] = pipeline = self._pipeline(label, model, by_id)
                _replay(log, asked, pipeline, progress, label)
        return pipelines[POLICY]

    def _pipeline(self, label: str, model: Model | None, by_id: Mapping[str, Visit]) -> Pipeline:
        rows = list[DecodedSlate]()

        def keep(slate: DecodedSlate) -> None:
            if visit := by_id.get(slate.query.request.request_id):
                rows.append(slate)
                if len(rows) == len(visit.request.rows or [visit]):
                    self._keep(label, rows, visit.slates(), pipeline.snapshot)
                    rows.clear()

        pipeline = Pipeline(model, self._variants[label].policies, sums_together=True, watcher=keep)
        return pipeline

    def _keep(self, label: str, page: list[DecodedSlate], visits: list[Visit], snapshot: Snapshot) -> None:
        """A request with no rows is a page of one."""
        applying = [self._rules_of(slate) if label == POLICY else {} for slate in page]

        def store(label: str, slates: list[DecodedSlate], only: str | None = None) -> None:
            for slate, main, rules, visit in zip(slates, page, applying, visits, strict=True):
                rules = {name: rule for name, rule in rules.items() if only in (None, name)}
                self._served[label][visit.key] = served_of(slate, main, rules, visit)

        def copy(label: str, source: str) -> None:
            self._served[label].update({visit.key: self._served[source][visit.key] for visit in visits})

        store(label, page)
        if label != POLICY:
            return
        for slate, visit in zip(page, visits, strict=True):
            if visit.is_judged:
                self.weaknesses.update(weaknesses_of(slate, visit))
                if self._watch:
                    self._watch(slate, visit)
        if not self._what_ifs:
            return
        queries, rules = [slate.query for slate in page], self._variants[POLICY].rules
        wanted = {
            RELEVANCE_ONLY: [each._replace(variant=each.variant.derived(relevance_only)) for each in queries]
        }
        if any(slate.front for slate in page):
            wanted[NO_OBJECTIVES] = [
                each._replace(variant=each.variant.derived(without_objectives)) for each in queries
            ]
        if any(slate.is_ready_made for slate in page):
            wanted[EVERY_RULE] = [each._replace(without=()) for each in queries]
        names = dict.fromkeys(name for own in applying for name in own if visits[0].is_judged)
        rule_of = {without(name): name for name in names}
        for name in names:
            if any(
                name in own and could_matter(own[name], slate)
                for own, slate in zip(applying, page, strict=True)
            ):
                wanted[without(name)] = [each._replace(without=[rules[name]]) for each in queries]
        for each, own in wanted.items():
            store(each, page_again(page, own, snapshot), rule_of.get(each))
        self.reranked.update(wanted.keys())
        for each in (NO_OBJECTIVES, EVERY_RULE, *rule_of):
            if each not in wanted:
                copy(each, EVERY_RULE if each in rule_of else POLICY)

    def _rules_of(self, slate: DecodedSlate) -> dict[str, Rule]:
        return {self._names[id(rule.spec)]: rule for rule in slate.rules.rules}
