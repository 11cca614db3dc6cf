"""Stage 2, screen: removes the candidates that this user may not be given, and counts why."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.decoding.gather import gather
from slatepace.engine.decoding.outcome import Outcome, outcomes
from slatepace.engine.decoding.pool import BARRED, SHOWN, Features, Pool
from slatepace.engine.decoding.rules import RuleArrays
from slatepace.engine.decoding.states import bar_where, raise_at
from slatepace.engine.relevance import replaces_wait
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.objectives import item_features, own_features
from slatepace.ranking.query import Query
from slatepace.ranking.rule_set import RuleSet
from slatepace.ranking.rulebook import rules_for
from slatepace.schemas.fields import HOUR
from slatepace.schemas.rules import Wait, wait_seconds
from slatepace.state.catalogue import Catalogue
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.item_table import ItemTable
from slatepace.state.records import NEVER, User
from slatepace.state.snapshot import Snapshot
from slatepace.state.user import shown_since, skipped_since, taken_since

UNAVAILABLE = "unavailable"


@dataclass
class ScreenedCandidates:
    """A query's candidates, each OPEN, just SHOWN or BARRED, and how many each cause `removed`.

    `k` is the slate's length: the request's, or less if too few candidates are left. `removed_by` has the
    cause for each removed item that the request asks `why` about.
    """

    query: Query
    items: ItemArrays
    candidates: CandidateSet
    rules: RuleSet
    states: Ints
    removed: dict[str, int]
    removed_by: dict[str, str]
    k: int

    def features(self) -> Features:
        """What the objectives see of each candidate. Ties go by the order of a request's own list."""
        features, rows = self.items.derived(item_features), self.candidates.rows
        if rows is None:
            return features
        if self.query.request.candidates is None:
            return features.of(rows)
        traits, categories = features.traits.take(rows, axis=0), features.categories.take(rows, axis=0)
        features = Features(traits, categories, np.arange(0.0, -len(rows), -1))
        own = self.candidates.own_table
        return own_features(self.items, own, features) if own else features

    def rule_arrays(self) -> RuleArrays:
        """What each candidate contributes to each quota."""
        return self.rules.arrays(self.candidates.rows_in_table)

    def quota_pool(self, places: Ints, k: int) -> Pool:
        """A pool of these candidates that serves only to count the quotas in slates of `k`."""
        size, arrays = len(places), self.rules.arrays(self.candidates.table_rows(places))
        unscored = np.arange(size), np.zeros(size), np.zeros(size, np.int8), Features.plain(size)
        return gather(*unscored, arrays, self.rules.limits(k), k, 0.0, 1.0)

    def quota_outcomes(self, places: Ints) -> list[Outcome]:
        """How each quota would fare in a slate of these candidates, in this order."""
        if not len(places):
            return [Outcome(0, 0, True)] * len(self.rules.quotas)
        return outcomes(self.quota_pool(places, len(places)), np.arange(len(places)))


def screen(query: Query, candidates: CandidateSet, snapshot: Snapshot) -> ScreenedCandidates:
    items, rules = snapshot.items, rules_for(query, candidates.table)
    availability, removed, removed_by = snapshot.catalogue.availability(query.now), dict[str, int](), {}
    states = availability.states.copy() if candidates.rows is None else np.zeros(candidates.size, np.int8)
    why = query.request.why
    asked = dict(zip(candidates.places(why).tolist(), why, strict=True)) if why else {}

    def remove(cause: str, which: np.ndarray) -> None:
        """`which` are places, where −1 is none, or a mask."""
        open_ones = [place for place in asked if place >= 0 and states[place] != BARRED]
        if len(which) and (
            count := bar_where(states, which) if which.dtype.kind == "b" else raise_at(states, which, BARRED)
        ):
            removed[cause] = removed.get(cause, 0) + count
            for place in open_ones:
                if states[place] == BARRED:
                    removed_by[asked[place]] = cause

    if candidates.rows is not None:
        remove(UNAVAILABLE, candidates.take(availability.is_out))
        remove(UNAVAILABLE, candidates.withdrawn_without_rows())
    elif availability.members_out:
        removed[UNAVAILABLE] = availability.members_out
        if why:
            is_out = availability.is_out[candidates.places(why)] | snapshot.catalogue.withdrawals.contains(
                why
            )
            removed_by = dict.fromkeys(compress(why, is_out), UNAVAILABLE)
    for cause, ids in removed_ids(query, candidates, items):
        if ids:
            remove(cause, candidates.places(ids))
    for version in candidates.versions():
        own_rules = rules if version is candidates else rules_for(query, version.table, only_screening=True)
        for cause, places in _removed_by_fields(query, version, own_rules):
            remove(cause, places)
    if waiting := waiting_ids(query, candidates, items):
        raise_at(states, candidates.places(waiting), SHOWN)
    k = min(query.request.k, int(np.count_nonzero(states != BARRED)))
    return ScreenedCandidates(query, items, candidates, rules, states, removed, removed_by, k)


def removed_ids(
    query: Query, candidates: CandidateSet, items: ItemArrays
) -> Iterator[tuple[str, Sequence[str]]]:
    """Each cause that names items, with their ids."""
    request, feedback = query.request, query.user.negative_feedback
    yield "exclude", request.exclude
    yield "anchor", [request.anchor] if request.anchor else ()
    yield "earlier_row", query.on_page
    yield "dislike", [item for item, each in feedback.items() if each.dislike > each.undo]
    if wait := wait_seconds(consumed_wait(query, candidates, items)):
        yield "consumed", taken_since(query.user, query.now - wait, query.policy.repeats.consumed_types)
        # A request's history has no times or types, so only a wait of "never" on any type applies to it.
        if wait == np.inf and query.policy.repeats.consumed_types is None:
            yield "consumed", request.history or ()


def waiting_ids(query: Query, candidates: CandidateSet, items: ItemArrays) -> list[str]:
    """The items that the user was shown or skipped too lately to be served unless they are needed."""
    if not (wait := wait_seconds(HOUR if query.policy.repeats.shown is None else query.policy.repeats.shown)):
        return []
    seen = [] if _weighs_impressions(query, candidates, items) else shown_since(query.user, query.now - wait)
    return seen + skipped_since(query.user, query.now - wait)


def _removed_by_fields(
    query: Query, candidates: CandidateSet, rules: RuleSet
) -> Iterator[tuple[str, Ints | Mask]]:
    """Each cause that depends on items' fields, with the candidates that it removes."""
    table = candidates.by_place()
    if candidates.own_table:
        yield UNAVAILABLE, candidates.own_table.is_unavailable(query.now)
    if bans := rules.bans:
        places = np.flatnonzero(candidates.select(bans.by_row) >= 0)
        causes = bans.by_row[candidates.table_rows(places)]
        for cause in np.flatnonzero(np.bincount(causes)).tolist():
            yield bans.causes[cause], places[causes == cause]
    for match in filter(None, (query.request.filter, query.row.filter if query.row else None)):
        yield "filter", ~table.matching(match, query.now)
    yield from removed_for_user(query, candidates, table, rules)


def removed_for_user(
    query: Query, candidates: CandidateSet, table: ItemTable, rules: RuleSet
) -> Iterator[tuple[str, Ints | Mask]]:
    """Those of the causes that also depend on who asks. `table` has the candidates' fields by place."""
    if query.user.negative_feedback:
        blocked, authors = blocks_of(query.user, candidates.catalogue)
        yield "block_author", candidates.places_among(blocked)
        if authors:
            yield "block_author", table.field("author").has_any(authors, table.rows)
    if query.policy.hide_own and query.request.user_id:
        yield (
            "hide_own",
            table.field(query.policy.hide_own).has_any([query.request.user_id], table.rows),
        )
    for rule in rules.rules:
        if (capped := rule.removes(query, candidates)) is not None:
            yield rule.name, capped


def _weighs_impressions(query: Query, candidates: CandidateSet, items: ItemArrays) -> bool:
    """Whether the score stands in for the wait after an impression, where the policy sets none."""
    if query.policy.repeats.shown is not None or query.request.candidates is None or query.is_stale:
        return False
    return bool(items.model and candidates.given_scores is None and replaces_wait(items.model.card.blend))


def consumed_wait(query: Query, candidates: CandidateSet, items: ItemArrays) -> Wait:
    """How long before an item that the user took may return."""
    if query.policy.repeats.consumed is not None:
        return query.policy.repeats.consumed
    if items.model:
        return items.model.card.consumed
    return "never" if candidates.given_scores is None else "always"


def blocks_of(user: User, catalogue: Catalogue) -> tuple[list[str], list[str]]:
    """The blocked items whose author is unknown, and the blocked authors."""
    latest: dict[str, tuple[float, float]] = defaultdict(lambda: (NEVER, NEVER))
    items = []
    for item_id, feedback in user.negative_feedback.items():
        item = catalogue.get(item_id)
        if author := feedback.author or (item.author if item else None):
            # Undoing a dislike of one item does not unblock its author.
            undo = NEVER if feedback.block_author == NEVER < feedback.dislike else feedback.undo
            latest[author] = max(latest[author][0], feedback.block_author), max(latest[author][1], undo)
        elif feedback.block_author > feedback.undo:
            items.append(item_id)
    return items, [author for author, (blocked_at, undone_at) in latest.items() if blocked_at > undone_at]
