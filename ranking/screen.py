"""Stage 2, screen: removes the candidates that this user may not be given, and counts why."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.decoding.pool import BARRED, SHOWN, Features
from slatepace.engine.decoding.rules import RuleArrays
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.objectives import item_features
from slatepace.ranking.query import Query
from slatepace.ranking.rulebook import RuleSet, rules_for
from slatepace.schemas.inputs import Item
from slatepace.schemas.match import Match
from slatepace.schemas.rules import Wait, wait_seconds
from slatepace.state.catalogue import Catalogue
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.records import NEVER, User
from slatepace.state.snapshot import Snapshot
from slatepace.state.user import shown_since


@dataclass
class ScreenedCandidates:
    """A query's candidates, each OPEN, just SHOWN or BARRED, and how many each cause `removed`.

    `k` is the slate's length: the request's, or less if too few candidates are left.
    """

    query: Query
    items: ItemArrays
    candidates: CandidateSet
    rules: RuleSet
    states: Ints
    removed: dict[str, int]
    k: int

    def features(self) -> Features:
        """What the objectives see of each candidate. Ties go by the order of a request's own list."""
        features, rows = self.items.derived(item_features), self.candidates.rows
        if rows is None:
            return features
        if self.query.request.candidates is None:
            return features.of(rows)
        return features.of(rows)._replace(precedence=-np.arange(len(rows), dtype=float))

    def rule_arrays(self) -> RuleArrays:
        """What each candidate contributes to each quota."""
        rows = self.candidates.rows
        return self.rules.arrays if rows is None else self.rules.arrays.of(rows)


def screen(query: Query, candidates: CandidateSet, snapshot: Snapshot) -> ScreenedCandidates:
    items, rules = snapshot.items, rules_for(query, snapshot.catalogue)
    availability = snapshot.catalogue.availability(query.now)
    if candidates.rows is None:
        states, unavailable = availability.states.copy(), availability.members_out
    else:
        is_out = candidates.take(availability.is_out)
        states, unavailable = is_out * np.int8(BARRED), int(np.count_nonzero(is_out))
    removed = {"unavailable": unavailable} if unavailable else {}
    for cause, places in _removals(query, candidates, rules, items):
        if len(places) and (count := len(set(places[states[places] != BARRED].tolist()))):
            states[places], removed[cause] = BARRED, removed.get(cause, 0) + count
    if wait := wait_seconds(query.policy.repeats.shown):
        shown = candidates.places_among(shown_since(query.user, query.now - wait))
        states[shown] = np.maximum(states[shown], SHOWN)
    k = min(query.request.k, int(np.count_nonzero(states != BARRED)))
    return ScreenedCandidates(query, items, candidates, rules, states, removed, k)


def _removals(
    query: Query, candidates: CandidateSet, rules: RuleSet, items: ItemArrays
) -> Iterator[tuple[str, Ints]]:
    """Each cause, with the places of the candidates that it removes."""
    request, user, catalogue = query.request, query.user, candidates.catalogue

    def having(field: str, values: list[str]) -> Ints:
        return np.flatnonzero(candidates.take(catalogue.field(field).has_any(values, catalogue.rows)))

    yield "exclude", candidates.places_among(request.exclude)
    if request.filter:
        yield "filter", np.flatnonzero(~_passes(request.filter, candidates, query.now))
    if user.negative_feedback:
        disliked = [item for item, each in user.negative_feedback.items() if each.dislike > each.undo]
        blocked, authors = _blocks(user, catalogue)
        yield "dislike", candidates.places_among(disliked)
        yield "block_author", candidates.places_among(blocked)
        if authors:
            yield "block_author", having("author", authors)
    if query.policy.hide_own:
        yield "hide_own", having(query.policy.hide_own, [request.user_id])
    if wait := wait_seconds(consumed_wait(query, candidates, items)):
        since = query.now - wait
        taken = [item for item, (time, times) in user.consumed.items() if times > 0 and time > since]
        # A request's history has no times, so only a wait of "never" can be applied to it.
        yield (
            "consumed",
            candidates.places_among(taken + (request.history or []) if wait == np.inf else taken),
        )
    for rule in rules.rules:
        if (places := rule.removes(query, candidates)) is not None:
            yield rule.name, places


def consumed_wait(query: Query, candidates: CandidateSet, items: ItemArrays) -> Wait:
    """How long before an item that the user took may return."""
    if query.policy.repeats.consumed is not None:
        return query.policy.repeats.consumed
    if items.model:
        return items.model.card.consumed
    return "never" if candidates.given_scores is None else "always"


def _passes(match: Match, candidates: CandidateSet, now: float) -> Mask:
    passes = candidates.take(candidates.catalogue.matching(match, now))
    if candidates.rows is not None and "item_id" in match:
        unknown, bare = np.flatnonzero(candidates.rows < 0), Catalogue()
        for item_id in candidates.ids_at(unknown):
            bare.put(Item(item_id=item_id))
        passes[unknown] = bare.matching(match, now)[:-1]
    return passes


def _blocks(user: User, catalogue: Catalogue) -> tuple[list[str], list[str]]:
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
