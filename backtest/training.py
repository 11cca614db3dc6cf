"""Trains a model on a log: SASRec, the repeat rule, and the blend with popularity and tastes."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from slatepace.agents.preference import history_entry
from slatepace.backtest.blend import fit_blend
from slatepace.backtest.choices import choices_in
from slatepace.backtest.feedback import best_feedback
from slatepace.backtest.visits import VisitSettings, logged_requests, session_starts, with_outcomes
from slatepace.engine.arrays import Ints
from slatepace.engine.models.scorer import Model
from slatepace.engine.models.training import TrainSettings, train_sasrec
from slatepace.engine.preference.evidence import SESSION_GAP
from slatepace.files.log import Log
from slatepace.schemas.errors import ModelError
from slatepace.schemas.fields import MOST_CLOCK_SKEW, POSITIVE_TYPES
from slatepace.schemas.model_card import ModelCard
from slatepace.schemas.policy import Policy
from slatepace.state.user import without_echoes

BLEND_SHARE = 0.1
FEWEST_BLEND_REQUESTS, BLEND_REQUESTS = 30, 1500
REPEATS_MATTER_FROM = 0.1

Histories = dict[str, list[tuple[float, int, str]]]


class NothingToLearn(ModelError):
    pass


def histories_of(log: Log, positive_types: Sequence[str], until: float) -> Histories:
    """Each user's positive events before `until`. A retry counts once, as it does in the agents."""
    histories: Histories = defaultdict(list)
    seen = set[tuple[str, str]]()
    for event in log.index.events(-np.inf, until, positive_types):
        if event.user_id and event.item_id:
            if event.event_id:
                if (event.user_id, event.event_id) in seen:
                    continue
                seen.add((event.user_id, event.event_id))
            histories[event.user_id].append(history_entry(event.timestamp, event.item_id))
    if not any(len({item for _, _, item in entries}) > 1 for entries in histories.values()):
        raise NothingToLearn(
            f"no user has positive events ({', '.join(positive_types)}) on two items to train on"
        )
    return {user: sorted(entries) for user, entries in sorted(histories.items())}


def as_indices(histories: Histories, until: float = np.inf) -> tuple[list[Ints], list[str]]:
    ids = [without_echoes([item for when, _, item in each if when < until]) for each in histories.values()]
    items = sorted({item for history in ids for item in history})
    index = {item: number for number, item in enumerate(items)}
    return [np.array([index[item] for item in history]) for history in ids if history], items


def repeat_rate(histories: Histories) -> float:
    """Of the items taken after a user's first session, the share that they took in an earlier one."""
    repeats = takings = 0
    for entries in histories.values():
        earlier, session, last = set[str](), set[str](), -np.inf
        for when, _, item in entries:
            if when - last > SESSION_GAP:
                earlier.update(session)
                session = set()
            if earlier and item not in session:
                repeats, takings = repeats + (item in earlier), takings + 1
            session.add(item)
            last = when
    return repeats / takings if takings else 0.0


def train_model(
    log: Log,
    settings: TrainSettings,
    policy: Policy | None = None,
    until: float | None = None,
    on_epoch: Callable[[int, float], None] | None = None,
) -> Model:
    """Uses only events before `until`. The newest tenth first fits the blend, and then is trained on too."""
    until = time.time() + MOST_CLOCK_SKEW if until is None else until
    policy = policy or Policy()
    types = list(policy.positive_types or POSITIVE_TYPES)
    histories = histories_of(log, types, until)
    times, rate = [when for entries in histories.values() for when, _, _ in entries], repeat_rate(histories)
    consumed = "always" if rate >= REPEATS_MATTER_FROM else "never"
    card = ModelCard(positive_types=types, consumed=consumed, repeat_rate=rate, trained_until=max(times))

    cut, asking = (
        float(np.quantile(times, 1 - BLEND_SHARE)),
        VisitSettings(max_requests=BLEND_REQUESTS, seed=settings.seed),
    )
    listed = (each for each in logged_requests(log, cut, until, asking) if each.request.candidates)
    visits = [
        visit
        for source in (session_starts(log, cut, until, asking), listed)
        for visit in with_outcomes(log, source, types, asking, until)
        if visit.taken
    ]
    early_histories, early_items = as_indices(histories, cut)
    early = None
    if len(visits) >= FEWEST_BLEND_REQUESTS and any(len(history) > 1 for history in early_histories):
        early = train_sasrec(early_histories, early_items, settings, on_epoch)
        visits.sort(key=lambda visit: visit.time)
        fit = partial(fit_blend, fields=policy.tastes.all_fields)
        choices = choices_in(log, Model(early, card), visits, policy, settings.seed, fit)
        card.blend = fit(choices)
        card.feedback = best_feedback(Model(early, card), choices, policy.tastes.all_fields)
    return Model(train_sasrec(*as_indices(histories), settings, None if early else on_epoch, early), card)
