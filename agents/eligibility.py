"""Which candidates a user may not be given, and which they have just been shown."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from slatepace.agents.offer import Offer
from slatepace.agents.rulebook import Rules
from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.decoding.pool import BARRED, SHOWN
from slatepace.schemas.inputs import Item, Request
from slatepace.schemas.match import Match
from slatepace.schemas.policy import Policy
from slatepace.schemas.rules import Wait, wait_seconds
from slatepace.state.catalogue import Catalogue
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.records import NEVER, User


def states_of(
    request: Request, user: User, offer: Offer, policy: Policy, rules: Rules, view: ItemArrays, now: float
) -> tuple[Ints, dict[str, int]]:
    """Each candidate's state, and how many each cause removed."""
    availability = view.catalogue.availability(now)
    if request.candidates is None:
        states, unavailable = availability.states.copy(), availability.members_out
    else:
        is_out = offer.take(availability.is_out)
        states, unavailable = is_out * np.int8(BARRED), int(np.count_nonzero(is_out))
    removed = {"unavailable": unavailable} if unavailable else {}
    for cause, places in _bars(request, user, offer, policy, rules, view, now):
        if len(places) and (count := len(set(places[states[places] != BARRED].tolist()))):
            states[places], removed[cause] = BARRED, removed.get(cause, 0) + count
    if shown_ids := _shown_since(user, now - wait_seconds(policy.repeats.shown), now):
        shown = offer.places_among(shown_ids)
        states[shown] = np.maximum(states[shown], SHOWN)
    return states, removed


def _shown_since(user: User, since: float, now: float) -> list[str]:
    first = bisect_right(user.impressions, since, key=itemgetter(0))
    return [trace[1] for trace in user.impressions[first:]] if since < now else []


def _bars(
    request: Request, user: User, offer: Offer, policy: Policy, rules: Rules, view: ItemArrays, now: float
) -> Iterator[tuple[str, Ints]]:
    catalogue = view.catalogue

    def where(by_row: Mask) -> Ints:
        return np.flatnonzero(offer.take(by_row))

    yield "exclude", offer.places_among(request.exclude)
    if request.filter:
        yield "filter", np.flatnonzero(~_passes(request.filter, offer, now))
    if user.verdicts:
        disliked = [item for item, verdict in user.verdicts.items() if verdict.dislike > verdict.undo]
        blocked, authors = _blocks(user, catalogue)
        yield "dislike", offer.places_among(disliked)
        yield "block_author", offer.places_among(blocked)
        if authors:
            yield "block_author", where(catalogue.field("author").has_any(authors, catalogue.rows))
    if policy.hide_own:
        yield "hide_own", where(catalogue.field(policy.hide_own).has_any([request.user_id], catalogue.rows))
    if wait := wait_seconds(consumed_wait(policy, offer, view)):
        taken = [item for item, (time, times) in user.consumed.items() if times > 0 and time > now - wait]
        # A request's history has no times, so only a wait of "never" can be applied to it.
        yield "consumed", offer.places_among(taken + (request.history or []) if wait == np.inf else taken)
    for cap, is_capped in zip(policy.frequency_cap, rules.capped, strict=True):
        counts = Counter(_shown_since(user, now - cap.period, now))
        places = offer.places_among([item for item, count in counts.items() if count >= cap.max_impressions])
        yield cap.name, places[is_capped[offer.rows_at(places)]]


def consumed_wait(policy: Policy, offer: Offer, view: ItemArrays) -> Wait:
    if policy.repeats.consumed is not None:
        return policy.repeats.consumed
    if view.model:
        return view.model.card.consumed
    return "never" if offer.given_scores is None else "always"


def _passes(match: Match, offer: Offer, now: float) -> Mask:
    passes = offer.take(offer.catalogue.matching(match, now))
    if offer.rows is not None and "item_id" in match:
        strangers, bare = np.flatnonzero(offer.rows < 0), Catalogue()
        for item_id in offer.ids_at(strangers):
            bare.put(Item(item_id=item_id))
        passes[strangers] = bare.matching(match, now)[:-1]
    return passes


def _blocks(user: User, catalogue: Catalogue) -> tuple[list[str], list[str]]:
    """The blocked items whose author is unknown, and the blocked authors."""
    latest: dict[str, tuple[float, float]] = defaultdict(lambda: (NEVER, NEVER))
    items = []
    for item_id, verdict in user.verdicts.items():
        item = catalogue.get(item_id)
        if author := verdict.author or (item.author if item else None):
            # Undoing a dislike of one item does not unblock its author.
            undo = NEVER if verdict.block_author == NEVER < verdict.dislike else verdict.undo
            latest[author] = max(latest[author][0], verdict.block_author), max(latest[author][1], undo)
        elif verdict.block_author > verdict.undo:
            items.append(item_id)
    return items, [author for author, (blocked_at, undone_at) in latest.items() if blocked_at > undone_at]
