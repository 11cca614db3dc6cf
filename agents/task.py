"""A request on its way to a slate: its candidates, their scores, and its pool."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from slatepace.agents.eligibility import states_of
from slatepace.agents.offer import Offer
from slatepace.agents.preference import MOST_HISTORY, group_of, history_of, without_echoes
from slatepace.agents.rulebook import Rules
from slatepace.agents.scoring import Logits, logits_of, model_history, relevance_of
from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.pool import BARRED, OPEN, Features, Pool
from slatepace.engine.decoding.prepare import prepare
from slatepace.engine.decoding.rules import RuleArrays
from slatepace.engine.decoding.shortlist import DEPTH, shortlist
from slatepace.engine.models.scorer import Retriever, Session
from slatepace.engine.relevance import SETTINGS, Setting
from slatepace.ranking import exploration
from slatepace.schemas.inputs import Request
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.records import User
from slatepace.state.snapshot import Snapshot, Variant

RETRIEVED = 4000


@dataclass
class Task:
    request: Request
    user: User
    variant: Variant
    view: ItemArrays
    now: float
    is_stale: bool
    group: str
    rules: Rules
    offer: Offer
    history: Ints
    setting: Setting
    logits: Logits | None = None
    scores: Floats = field(init=False)
    states: Ints = field(init=False)
    removed: dict[str, int] = field(init=False)
    k: int = field(init=False)
    session_row: int = field(init=False)
    explored: exploration.Exploration | None = None

    @classmethod
    def of(cls, request: Request, user: User, snapshot: Snapshot, variant: Variant, is_stale: bool) -> "Task":
        view, catalogue = snapshot.view, snapshot.catalogue
        now = max(view.clock, 0) if request.timestamp is None else request.timestamp
        offer = Offer(catalogue)
        history: Ints = np.zeros(0, np.int64)
        if request.candidates is not None:
            offer = Offer.listed(catalogue, request.candidates, view.model is not None)
        if view.model and offer.given_scores is None and not is_stale:
            ids = (
                history_of(user)
                if request.history is None
                else without_echoes(request.history[-MOST_HISTORY:])
            )
            history = model_history(view, ids, variant.policy.new_items.borrow)
        setting = SETTINGS[request.candidates is not None, len(history) > 0]
        group, rules = request.group or group_of(user), variant.rulebook.rules(catalogue, now)
        return cls(request, user, variant, view, now, is_stale, group, rules, offer, history, setting)

    @property
    def features(self) -> Features:
        if self.offer.rows is None:
            return self.view.features
        features = self.view.features.of(self.offer.rows)
        is_own_list = self.request.candidates is not None
        return (
            features._replace(precedence=-np.arange(len(self.offer.rows), dtype=float))
            if is_own_list
            else features
        )

    @property
    def columns(self) -> RuleArrays:
        return self.rules.columns if self.offer.rows is None else self.rules.columns.of(self.offer.rows)

    @property
    def feedback_strength(self) -> float:
        return self.variant.policy.feedback * float(self.view.prior(self.setting)[1][0])

    def model_items(self, places: Ints) -> Ints:
        return self.view.model_index[self.offer.rows_at(places)]

    def score(self, logits: Logits | None) -> None:
        self.logits, borrow = logits, self.variant.policy.new_items.borrow
        self.scores = relevance_of(self.view, self.setting, self.offer, logits, self.user, self.now, borrow)

    def screen(self) -> None:
        policy = self.variant.policy
        self.states, self.removed = states_of(
            self.request, self.user, self.offer, policy, self.rules, self.view, self.now
        )
        self.k = min(self.request.k, int(np.count_nonzero(self.states != BARRED)))

    def narrow(self, retrieved: Ints) -> None:
        """Keeps the model's likely items, and the most popular eligible ones of each kind that quotas see."""
        columns, depth = self.rules.columns, max(DEPTH, self.request.k)
        popular = self.view.prior("catalogue-newcomer")[0], self.states, self.view.features.precedence
        rows = np.union1d(self.view.known_rows[retrieved], shortlist(*popular, columns.kinds, depth))
        self.offer, self.states = Offer.part(self.view.catalogue, rows), self.states[rows]

    def pool(self, also: Ints | None = None) -> Pool:
        columns, limits = self.columns, self.variant.rulebook.limits(self.rules, self.k)
        settings, request_id = self.variant.policy.new_items, self.request.request_id
        self.explored = exploration.draw(
            settings, request_id, self.view, self.offer, self.scores, self.states, self.k
        )
        if self.explored:
            columns, limits = self.explored.pinned(columns, limits, self.k)
        return prepare(self.scores, self.states, self.features, columns, limits, self.k, also)

    def is_open(self, places: Ints) -> bool:
        return bool(((places >= 0) & (self.states[places] == OPEN)).all())


def score_together(tasks: Sequence[Task]) -> Session | None:
    """Screens and scores the tasks. The session has a row for each one with a history."""
    personal = [task for task in tasks if len(task.history)]
    for task in tasks:
        task.screen()
        if not len(task.history):
            task.score(None)
    if personal and (model := personal[0].view.model):
        session = model.scorer.start(
            [task.history for task in personal], max(task.request.k for task in personal)
        )
        for row, task in enumerate(personal):
            task.session_row = row
            # `isinstance` takes 50 µs to test a protocol.
            if task.offer.rows is None and hasattr(session, "retrieve"):
                task.narrow(cast(Retriever, session).retrieve(row, RETRIEVED))
        offers = [task.offer for task in personal]
        for task, logits in zip(personal, logits_of(personal[0].view, session, offers), strict=True):
            task.score(logits)
        return session
    return None
