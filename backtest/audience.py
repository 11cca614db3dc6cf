"""A simulated audience whose tastes are hidden from Slatepace and known to us."""

from collections.abc import Iterator, Sequence

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.schemas.fields import DAY, MINUTE
from slatepace.schemas.inputs import Event, Item, Request

GENRES = ("rock", "jazz", "folk", "techno", "soul", "metal", "blues", "reggae")
FIRST_WORDS = (
    "Amber",
    "Hollow",
    "Paper",
    "Electric",
    "Quiet",
    "Northern",
    "Velvet",
    "Broken",
    "Slow",
    "Neon",
)
LAST_WORDS = (
    "Harbour",
    "Signal",
    "Garden",
    "Engine",
    "Winter",
    "Parade",
    "Mirror",
    "River",
    "Orbit",
    "Lantern",
)
HIDDEN_OBJECTIVES = ("click", "depth", "diversity", "novelty")
INDIE_SHARE = 0.15
START = 1_735_689_600.0
SLATE = 10
# In log-odds of a click: the base, a favourite genre, and one deviation of an objective at full weight.
BASE, GENRE_PULL, OBJECTIVE_PULL = -2.8, 2.0, 1.6


class Audience:
    """Listeners who each like two genres, and weigh appeal, depth, variety and obscurity in their own way."""

    def __init__(self, users: int = 300, items: int = 400, seed: int = 0, trade_off: bool = False) -> None:
        """With `trade_off`, an item that has more of appeal, depth or obscurity has less of the others."""
        self.rng = rng = np.random.default_rng(seed)
        self.user_ids = [f"user-{number}" for number in range(users)]
        self.genres = rng.integers(len(GENRES), size=items)
        is_indie = rng.random(items) < INDIE_SHARE
        self.appeal, self.depth = rng.normal(size=(2, items))
        self.obscurity = rng.normal(size=items) + 1.2 * (is_indie - INDIE_SHARE)
        if trade_off:
            traits = np.array([self.appeal, self.depth, self.obscurity])
            self.appeal, self.depth, self.obscurity = (traits - traits.mean(axis=0)) * np.sqrt(1.5)
        self.items = [
            Item(
                item_id=f"track-{number}",
                title=f"{rng.choice(FIRST_WORDS)} {rng.choice(LAST_WORDS)}",
                categories=[GENRES[genre]],
                tags=["indie"] if is_indie[number] else [],
                author=f"{GENRES[genre]}-artist-{rng.integers(8)}",
                duration_ms=1000.0 * int(rng.integers(120, 300)),
                value=round(rng.uniform(0.5, 2), 2),
            )
            for number, genre in enumerate(self.genres)
        ]
        self.row_of = {item.item_id: row for row, item in enumerate(self.items)}
        self.likes = rng.random((users, len(GENRES))).argsort(axis=1) < 2
        self.weights = np.zeros((users, len(HIDDEN_OBJECTIVES)))
        self.change_tastes(np.arange(users), rng)
        self._requests = 0

    def change_tastes(self, users: Ints, rng: np.random.Generator) -> None:
        self.weights[users] = rng.dirichlet(np.full(len(HIDDEN_OBJECTIVES), 0.5), len(users))

    def click_chances(self, user: int, rows: Ints) -> Floats:
        genres, weights = self.genres[rows], self.weights[user]
        is_fresh = np.array([genre not in genres[:position] for position, genre in enumerate(genres)])
        standing = np.stack([self.appeal[rows], self.depth[rows], 2.0 * is_fresh - 1, self.obscurity[rows]])
        pull = GENRE_PULL * (1 - weights[2]) * self.likes[user, genres] + OBJECTIVE_PULL * weights @ standing
        return 1 / (1 + np.exp(-(BASE + pull)))

    def react(self, user: int, item_ids: Sequence[str], request_id: str, time: float) -> list[Event]:
        """Impressions of the whole slate, then a click and a view for each item that the user plays."""
        rows, events = np.array([self.row_of[item_id] for item_id in item_ids], int), list[Event]()

        def add(kind: str, position: int, seconds: float, **details: float) -> None:
            names = {"event_id": f"{request_id}-{len(events)}", "user_id": self.user_ids[user], "type": kind}
            place = {"item_id": item_ids[position], "request_id": request_id, "position": position + 1}
            events.append(Event.model_validate(names | place | details | {"timestamp": time + seconds}))

        for position in range(len(rows)):
            add("impression", position, 1)
        for position in np.flatnonzero(self.rng.random(len(rows)) < self.click_chances(user, rows)).tolist():
            item = self.items[rows[position]]
            heard = 1 / (1 + np.exp(-1.2 * self.depth[rows[position]] - self.rng.normal(0, 0.5)))
            add("click", position, 2 + 2 * position, value=item.value or 0)
            add("view", position, 3 + 2 * position, dwell_ms=round(heard * (item.duration_ms or 0)))
        return events

    def request(self, user: int, time: float) -> Request:
        self._requests += 1
        return Request(request_id=f"request-{self._requests}", user_id=self.user_ids[user], timestamp=time)

    def visit(self, time: float) -> list[Event | Request]:
        """Someone asks for a slate, and reacts to what an earlier, simpler recommender showed."""
        user = int(self.rng.integers(len(self.user_ids)))
        reach = -self.obscurity + 1.0 * self.likes[user, self.genres] + self.rng.gumbel(size=len(self.items))
        shown = [self.items[row].item_id for row in np.argsort(-reach)[:SLATE]]
        request = self.request(user, time)
        return [request, *self.react(user, shown, request.request_id, time)]

    def visits(self, count: int, start: float = START, days: float = 14) -> Iterator[Event | Request]:
        for number in range(count):
            yield from self.visit(start + round(number * max(days * DAY / count, MINUTE / 2)))
