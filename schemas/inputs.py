"""The messages that a team sends."""

import math
import re
import secrets
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_serializer, model_validator

from slatepace.schemas.candidates import Candidates, read_entries
from slatepace.schemas.fields import (
    MAX_CANDIDATES,
    MAX_K,
    Amount,
    EventType,
    Id,
    Labels,
    Number,
    ObjectiveName,
    OptionalId,
    Share,
    Text,
    Time,
    as_text,
    plain_name,
)
from slatepace.schemas.match import Match
from slatepace.schemas.spelling import near_spelling


class Event(BaseModel):
    """One thing that a user did. An empty or null `user_id` is a guest. docs/messages.md has each field.

    Raises:
        pydantic.ValidationError: A field is invalid. `Ranker` and `Client` raise `MessageError`.

    >>> Event(user_id=7, item_id="a", type="click", timestamp="2025-01-01").user_id
    '7'
    """

    event_id: OptionalId = None
    user_id: OptionalId
    item_id: OptionalId = None
    type: EventType
    timestamp: Time
    dwell_ms: Amount | None = None
    duration_ms: Amount | None = None
    scroll_speed: Amount | None = None
    rating: Number | None = None
    quantity: Number | None = None
    value: Number | None = None
    request_id: OptionalId = None
    position: Annotated[int, Field(ge=0, le=MAX_CANDIDATES)] | None = None
    propensity: Share | None = None
    group: OptionalId = None
    weights: dict[ObjectiveName, Amount] | None = None

    @model_validator(mode="after")
    def _has_a_subject(self) -> Self:
        if self.type != "preference":
            if self.item_id is None:
                raise ValueError("item_id: Field required")
        elif self.weights is None or self.user_id is None:
            raise ValueError("a preference event needs user_id and weights")
        return self


def _without_defaults(schema: dict[str, Any]) -> None:
    for field in schema["properties"].values():
        field.pop("default", None)


class _ItemFields(BaseModel):
    model_config = ConfigDict(extra="allow")

    item_id: Id
    title: Annotated[str, BeforeValidator(as_text)] | None = None
    categories: Labels = Field(default_factory=list)
    tags: Labels = Field(default_factory=list)
    author: OptionalId = None
    published_at: Time | None = None
    duration_ms: Amount | None = None
    value: Number | None = None
    available: bool | None = True
    expires_at: Time | None = None
    updated_at: Time | None = None


class Item(_ItemFields):
    """A catalogue entry. A team's own fields are kept, and rules can match them.

    Raises:
        pydantic.ValidationError: A field is invalid. `Ranker` and `Client` raise `MessageError`.

    >>> Item(item_id="a", tags="indie", brand="house").tags
    ['indie']
    """


class ItemUpdate(_ItemFields):
    """Changes the fields that it gives of one listed item. Null removes a field.

    Raises:
        pydantic.ValidationError: A field is invalid. `Ranker` and `Client` raise `MessageError`.

    >>> ItemUpdate(item_id="a", stock=3, author=None).model_dump()
    {'item_id': 'a', 'author': None, 'stock': 3}
    """

    model_config = ConfigDict(json_schema_extra=_without_defaults)

    @model_serializer
    def _given(self) -> dict[str, Any]:
        """A default or a dropped null would change what the update means."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def applied_to(self, item: Item | None) -> Item | None:
        """The item as changed, or None if there is no item or it is newer than this update."""
        given = self._given()
        if self.updated_at is None:
            # The item keeps its time, so that late copies of older versions stay out.
            given.pop("updated_at", None)
        if item is None or (item.updated_at or 0) > given.get("updated_at", math.inf):
            return None
        own = item.model_extra or {}
        # Rules read `Price` for `price`, so the old spelling must not keep the old value.
        respelt = {plain_name(name) for name in given if name not in own}
        kept = {name: value for name, value in item if name not in own or plain_name(name) not in respelt}
        return Item.model_validate(
            {name: value for name, value in (kept | given).items() if value is not None}
        )


LONG_REQUEST_BYTES = 4000
MOST_ROWS, MOST_WHY, MOST_NAMED = 20, 50, 400_000
OPENING = re.compile(rb'"candidates"\s*:\s*\[')
STAND_IN = secrets.token_hex(16)
Ids = Annotated[list[Id], Field(max_length=MAX_CANDIDATES)]


ContextValue = bool | int | Number | Annotated[str, Field(max_length=1000)] | None
Context = Annotated[
    dict[Text, ContextValue | Annotated[list[ContextValue], Field(max_length=256)]], Field(max_length=64)
]


class Row(BaseModel):
    """One slate of a page. What it leaves out is the request's."""

    model_config = ConfigDict(extra="forbid")

    name: Id
    surface: OptionalId = None
    k: int | None = Field(None, ge=1, le=MAX_K)
    filter: Match | None = None
    candidates: Candidates | None = None


class Request(BaseModel):
    """Asks for one slate, or with `rows` for a page of them. docs/messages.md describes each field.

    Raises:
        pydantic.ValidationError: A field is invalid or misspelt. `Ranker` and `Client` raise `MessageError`.

    >>> request = Request(request_id="r1", user_id="ann", candidates=["a", {"item_id": "b", "score": 0.5}])
    >>> request.candidates.ids
    ['a', 'b']
    """

    # Thousands of ids would only churn pydantic's cache of strings.
    model_config = ConfigDict(cache_strings="keys")

    request_id: Id
    user_id: OptionalId
    timestamp: Time | None = None
    k: int = Field(10, ge=1, le=MAX_K)
    candidates: Candidates | None = None
    exclude: Ids = Field(default_factory=list)
    filter: Match | None = None
    history: Ids | None = None
    events: list[Event] = Field(default_factory=list, max_length=1000)
    group: OptionalId = None
    surface: OptionalId = None
    context: Context = Field(default_factory=dict)
    anchor: OptionalId = None
    personalize: bool = True
    why: list[Id] = Field(default_factory=list, max_length=MOST_WHY)
    rows: list[Row] | None = Field(None, min_length=1, max_length=MOST_ROWS)

    @property
    def known_user(self) -> str | None:
        """The user whose record may be read and written."""
        return self.user_id if self.personalize else None

    @classmethod
    def from_json(cls, payload: bytes) -> Self:
        """As `model_validate_json`, and several times quicker on a long list of candidates."""
        if len(payload) > LONG_REQUEST_BYTES:
            # pydantic reads what is left out here, such as a bare NaN, and words every refusal.
            with suppress(ValueError):
                request, entries = cls.around_candidates(payload)
                request.candidates = read_entries(payload[entries])
                if not request.rows:
                    return request
        return cls.model_validate_json(payload)

    @classmethod
    def around_candidates(cls, payload: bytes) -> tuple[Self, slice]:
        """Reads the other fields, and says where the list's entries lie, without passing through them.

        Raises ValueError unless a stand-in put in their place comes back as the only candidate.
        """
        start = opening.end() if (opening := OPENING.search(payload)) else len(payload)
        end = payload.index(b"]", start)
        request = cls.model_validate_json(b'%b"%b"%b' % (payload[:start], STAND_IN.encode(), payload[end:]))
        if not request.candidates or request.candidates.ids != [STAND_IN]:
            raise ValueError("that list is not the request's candidates")
        return request, slice(start, end)

    @model_validator(mode="before")
    @classmethod
    def _read_as_meant(cls, given: Any) -> Any:
        """Events get the request's user. A misspelt filter would serve what it should have removed."""
        if not isinstance(given, dict):
            return given
        for key in given.keys() - _REQUEST_FIELDS:
            if meant := near_spelling(str(key), _REQUEST_FIELDS):
                raise ValueError(f"{key!s:.60}: unknown field; did you mean {meant!r}?")
        if not isinstance(given.get("events"), list):
            return given
        user = {"user_id": given.get("user_id")}
        return given | {"events": [user | e if isinstance(e, dict) else e for e in given["events"]]}

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if any(event.user_id != self.user_id for event in self.events):
            raise ValueError("events: each must have the request's user_id")
        named = len(self.exclude) + len(self.history or ()) + _values_in(self.filter)
        if rows := self.rows:
            self._check_page(rows)
            # Each row reads the request's own lists again.
            named = named * len(rows) + sum(_values_in(row.filter) for row in rows)
        if named > MOST_NAMED:
            raise ValueError(
                f"exclude, history and filter hold {named:,} values, counted for each row of a page, "
                f"and the limit is {MOST_NAMED:,}"
            )
        return self

    def _check_page(self, rows: list[Row]) -> None:
        """A page may be no larger than a slate."""
        if len({row.name for row in rows}) < len(rows):
            raise ValueError("rows: each needs a name of its own")
        if (items := sum(row.k or self.k for row in rows)) > MAX_K:
            raise ValueError(f"rows: {items} items in all are more than the limit of {MAX_K}")
        lists = (self.candidates if row.candidates is None else row.candidates for row in rows)
        if (listed := sum(len(each or ()) for each in lists)) > MAX_CANDIDATES:
            raise ValueError(
                f"rows: {listed:,} candidates in all are more than the limit of {MAX_CANDIDATES:,}"
            )


def _values_in(match: Match | None) -> int:
    return sum(len(each.any_of or ()) + len(each.none_of or ()) for each in match.values()) if match else 0


_REQUEST_FIELDS = dict.fromkeys(Request.model_fields).keys()


class Forget(BaseModel):
    """Erases a user, and bars their events from before `timestamp`."""

    user_id: Id
    timestamp: Time | None = None


class Expire(BaseModel):
    """Erases a user who has been idle since `timestamp`."""

    user_id: Id
    timestamp: Time
