"""The event agent: drops retries and barred events, and hands the rest on, a run at a time."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from slatepace.agents import forgetting, preference
from slatepace.agents.decode import RequestBatch
from slatepace.agents.effects import count_impression
from slatepace.agents.front import FrontAgent
from slatepace.agents.group import GroupAgent
from slatepace.schemas.events import AnyEvent
from slatepace.state.records import NEVER, User
from slatepace.state.snapshot import Snapshot
from slatepace.state.tables import Tables

NOBODY = User()


class EventRun(NamedTuple):
    """Events that follow one another in a partition, with a column of their offsets.

    `arrivals` are the times of their origins. With a `source`, `source_offsets` are their offsets there.
    """

    events: list[AnyEvent]
    offsets: list[int]
    arrivals: Iterable[float] | None = None
    source: str | None = None
    source_offsets: list[int] | None = None


class EventAgent:
    """One partition's. Whatever the events of a run, or those of one user in a row, share is done once."""

    def __init__(self, snapshot: Snapshot, tables: Tables, groups: GroupAgent, fronts: FrontAgent) -> None:
        self._snapshot, self._tables, self._groups, self._fronts = snapshot, tables, groups, fronts

    def apply(self, run: EventRun, is_inline: bool, batch: RequestBatch | None = None) -> None:
        """A user's requests that wait in the batch are ranked before their event."""
        tables, snapshot, changes, counted = (
            self._tables,
            self._snapshot,
            self._groups.changes,
            self._groups.events,
        )
        plain: dict[str, preference.Observation] = {}
        waiting, campaigns = batch.users if batch else None, snapshot.impression_campaigns
        # The group and the user of each positive event.
        active: list[tuple[str, str]] = []
        user_id, user, is_put = None, NOBODY, False
        arrivals = run.arrivals or [event.timestamp for event in run.events]
        for event, offset, arrival in zip(run.events, run.offsets, arrivals, strict=False):
            if event.dwell_ms is not None or event.scroll_speed:
                observation = preference.observe(event, snapshot)
            else:
                observation = plain.get(event.type) or plain.setdefault(
                    event.type, preference.observe(event, snapshot)
                )
            if event.user_id is not None:
                if event.user_id != user_id:
                    user_id, is_put = event.user_id, False
                    if batch and waiting and user_id in waiting:
                        self._note_active(active)
                        batch.decode()
                        waiting = None
                    user = tables.user(user_id)
                if user.offset >= offset:
                    continue
                if user.forgotten_at > NEVER and self._is_barred(user_id, user, event.timestamp, arrival):
                    continue
                if preference.is_repeat(user, event, is_inline):
                    continue
                if not is_put:
                    user.user_id, is_put = user_id, True
                    tables.put_user(user_id, user)
                if event.timestamp > arrival:
                    forgetting.note_time_ahead(user, event.timestamp, arrival)
                if arrival > user.active_at:
                    user.active_at = arrival
                group = preference.learn(user, event, observation, snapshot, offset, changes)
                if observation.is_positive:
                    active.append((group, user_id))
            elif event.event_id is not None:
                guests = tables.guests(event.item_id or "")
                if guests.offset >= offset or preference.is_repeat(guests, event, is_inline):
                    continue
            if campaigns and event.type == "impression":
                count_impression(event, tables, snapshot)
            if event.item_id is not None:
                counted += event, observation.is_positive, observation.depth, offset
        self._note_active(active)
        self._groups.keep_up()

    def _is_barred(self, user_id: str, user: User, timestamp: float, arrival: float) -> bool:
        if (is_barred := forgetting.is_barred(user, timestamp, arrival)) and timestamp > user.forgotten_at:
            forgetting.bar_time(user, timestamp)
            self._tables.put_user(user_id, user)
        return is_barred

    def _note_active(self, active: list[tuple[str, str]]) -> None:
        for (group, user_id), events in groupby(active):
            self._fronts.note_user(group, user_id, len(list(events)))
        active.clear()
