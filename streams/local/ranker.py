"""`Ranker`: Slatepace as a Python object, with no broker."""

import os
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

from narwhals.typing import IntoDataFrameT

from slatepace.agents.router import UserMessage
from slatepace.engine.models.scorer import Model
from slatepace.files.models import load_model
from slatepace.ranking.answer import Answer
from slatepace.schemas.inputs import Event, Forget, Item, ItemUpdate, Request
from slatepace.schemas.outputs import Recommendation
from slatepace.streams.local.arguments import (
    Messages,
    PolicyLike,
    checked,
    messages_of,
    policy_of,
    request_of,
)
from slatepace.streams.local.pipeline import Pipeline


class Ranker:
    """Learns from events and ranks slates, in this process and in memory.

    It runs the agents that a worker runs, so the same messages give the same slates. Threads may share
    one. A call that raises has changed nothing.

    Args:
        policy: A TOML file, a dict or a `Policy`, or a list of them with one for each surface.
        items: The catalogue, in any form that `put_items` takes.
        model: A `Model`, or whatever `--model` takes. Without one, relevance is popularity or the
            scores of a request's candidates.
        device: Where a model that is loaded here runs: "cpu" or "cuda".

    Raises:
        PolicyError, MessageError, FileError, ModelError: That argument is invalid.

    >>> ranker = Ranker(
    ...     policy={"quota": [{"name": "indie", "match": {"tags": "indie"}, "min_share": 0.5}]},
    ...     items=[{"item_id": "a"}, {"item_id": "b"}, {"item_id": "c", "tags": ["indie"]}],
    ... )
    >>> scores = [{"item_id": name, "score": score} for name, score in zip("abc", [9, 8, 1])]
    >>> [item.item_id for item in ranker.rank(user_id="ann", k=2, candidates=scores).items]
    ['a', 'c']
    """

    def __init__(
        self,
        policy: PolicyLike | list[PolicyLike] | None = None,
        items: Messages | None = None,
        model: Model | str | os.PathLike[str] | None = None,
        device: str = "cpu",
    ) -> None:
        policies = [] if policy is None else policy if isinstance(policy, list) else [policy]
        loaded = model if model is None or isinstance(model, Model) else load_model(os.fspath(model), device)
        self._pipeline = Pipeline(loaded, map(policy_of, policies))
        self._lock = threading.Lock()
        if items is not None:
            self.put_items(items)

    def observe(self, events: Messages) -> None:
        """Learns from events. A user's own count from their next request.

        Args:
            events: A dict or an `Event`, an iterable of those, a data frame (pandas, polars or Arrow)
                or a log file.

        Raises:
            MessageError: An event is invalid.
            FileError: The file, or a line of it, cannot be read.

        >>> ranker = Ranker(items=[{"item_id": "a"}, {"item_id": "b"}])
        >>> ranker.observe({"user_id": "ann", "item_id": "a", "type": "dislike", "timestamp": "2025-01-01"})
        >>> [item.item_id for item in ranker.rank(user_id="ann").items]
        ['b']
        """
        self._send(messages_of(Event, events))

    def put_items(self, items: Messages) -> None:
        """Adds items, or replaces them whole.

        Args:
            items: A dict or an `Item`, an iterable of those, a data frame or a catalogue file.

        Raises:
            MessageError: An item is invalid.
            FileError: The file, or a line of it, cannot be read.

        >>> ranker = Ranker()
        >>> ranker.put_items([{"item_id": "a"}, {"item_id": "b", "available": False}])
        >>> ranker.rank(user_id="ann").removed
        {'unavailable': 1}
        """
        self._send(messages_of(Item, items))

    def update_items(self, updates: Messages) -> None:
        """Changes some fields of listed items, and leaves the others. None removes a field.

        An update is ignored if its item is unknown or withdrawn, or has a later `updated_at`.

        Args:
            updates: A dict or an `ItemUpdate`, an iterable of those, a data frame or a file. An empty cell
                of a frame or a table changes nothing.

        Raises:
            MessageError: An update is invalid.
            FileError: The file, or a line of it, cannot be read.

        >>> ranker = Ranker(items=[{"item_id": "a", "tags": ["indie"], "stock": 0}])
        >>> ranker.update_items({"item_id": "a", "stock": 5})
        >>> len(ranker.rank(user_id="ann", filter={"tags": "indie", "stock": {"gt": 0}}).items)
        1
        """
        self._send(messages_of(ItemUpdate, updates))

    def remove_items(self, item_ids: str | int | Iterable[str | int]) -> None:
        """Withdraws items, also from requests that list them.

        Args:
            item_ids: One id, or several.

        Raises:
            MessageError: An id is invalid.

        >>> ranker = Ranker(items=[{"item_id": "a"}, {"item_id": "b"}])
        >>> ranker.remove_items("a")
        >>> [item.item_id for item in ranker.rank(user_id="ann", candidates=["a", "b"]).items]
        ['b']
        """
        given = [item_ids] if isinstance(item_ids, str | int) else item_ids
        items = messages_of(Item, [{"item_id": item_id} for item_id in given])
        with self._lock:
            for item in items:
                self._pipeline.snapshot.remove_item(item.item_id)

    def put_policy(self, policy: PolicyLike) -> None:
        """Puts a policy in force, for the surface that it names.

        Args:
            policy: A TOML file, a dict or a `Policy`.

        Raises:
            PolicyError: The policy is invalid, and the last one stays.

        >>> ranker = Ranker()
        >>> ranker.put_policy({"version": "spring"})
        >>> ranker.rank(user_id="ann").policy_version
        'spring'
        """
        read = policy_of(policy)
        with self._lock:
            self._pipeline.snapshot.put_policy(read)

    def forget(self, user_id: str | int) -> None:
        """Erases a user, and ignores from now on their events that are dated before now.

        Args:
            user_id: The user to erase.

        Raises:
            MessageError: The id is invalid.

        >>> ranker = Ranker(items=[{"item_id": "a"}])
        >>> ranker.observe({"user_id": "ann", "item_id": "a", "type": "dislike", "timestamp": "2025-01-01"})
        >>> ranker.forget("ann")
        >>> len(ranker.rank(user_id="ann").items)
        1
        """
        self._send([checked(Forget, {"user_id": user_id, "timestamp": time.time()})])

    def export(self, user_id: str | int) -> dict[str, Any]:
        """All that is kept about a user, and the tastes that follow from it, ready for `json.dumps`.

        Args:
            user_id: The user to look up. One who is not known has an empty record.

        Raises:
            MessageError: The id is invalid.

        >>> ranker = Ranker(items=[{"item_id": "a", "categories": ["jazz"]}])
        >>> ranker.observe({"user_id": "ann", "item_id": "a", "type": "like", "timestamp": time.time()})
        >>> round(ranker.export("ann")["tastes"]["categories"]["jazz"], 2)
        0.17
        """
        name = checked(Forget, {"user_id": user_id}).user_id
        with self._lock:
            return self._pipeline.export(name, time.time())

    def rank(self, *, dry_run: bool = False, **request: Any) -> Recommendation:
        """Ranks one slate.

        Args:
            dry_run: If true, the slate counts toward nothing and the request's `events` are not kept.
            **request: The fields of a request, such as `user_id`, `k`, `candidates`, `filter` and `surface`.
                `request_id` is made up if it is left out, and `timestamp` is now.

        Returns:
            The slate in `items`, how each quota fared in `quotas`, and what was `removed`.

        Raises:
            MessageError: A field is unknown or invalid.

        >>> answer = Ranker().rank(user_id="ann", candidates=[{"item_id": "a", "score": 0.9}])
        >>> answer.items
        [RankedItem(item_id='a', position=1, score=0.9, propensity=None)]
        """
        checked_request = request_of(request)
        if not dry_run:
            return self._send([checked_request])[0]
        with self._lock:
            return self._pipeline.preview(checked_request).recommendation

    def rank_frame(self, scores: IntoDataFrameT, k: int = 10, **request: Any) -> IntoDataFrameT:
        """Ranks one slate for each user of a data frame.

        Args:
            scores: A pandas, polars or Arrow frame with a row for each `user_id`, `item_id` and `score`.
                Further columns are item fields, which rules can match.
            k: The most items in a slate.
            **request: Other fields for every request, such as `surface` or `filter`.

        Returns:
            The chosen rows in slate order, with a `position` from 1, in the same kind of frame.

        Raises:
            MessageError: A column is missing, or a value is invalid.

        >>> import polars as pl
        >>> columns = {"item_id": ["a", "b", "c"], "score": [3, 2, 1], "author": ["x", "x", "y"]}
        >>> scores = pl.DataFrame({"user_id": "ann", **columns})
        >>> ranker = Ranker({"quota": [{"name": "once", "per": "author", "max_count": 1}]})
        >>> ranker.rank_frame(scores, k=2).select("item_id", "position").rows()
        [('a', 1), ('c', 2)]
        """
        # polars is slow to import.
        from slatepace.streams.local.frame_ranking import rank_frame
        from slatepace.streams.local.frames import ScoreFrame

        frame, shared = ScoreFrame(scores), {"k": k, "timestamp": time.time()} | request
        with self._lock:
            return frame.chosen(rank_frame(frame, shared, self._pipeline))

    def _send(self, messages: Sequence[UserMessage | Item | ItemUpdate]) -> list[Recommendation]:
        with self._lock:
            for message in messages:
                if type(message) is Request:
                    self._pipeline.snapshot.check_surface(message)
            outputs = self._pipeline.handle(messages)
            return [output.recommendation for output in outputs if type(output) is Answer]
