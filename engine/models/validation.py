"""The newest events of some users, held out to decide when training stops."""

from collections.abc import Sequence

import numpy as np
import torch

from slatepace.engine.arrays import Ints
from slatepace.engine.models.network import SasrecNetwork
from slatepace.engine.models.weights import REPEAT_SCALE
from slatepace.engine.models.windows import latest_windows

MOST_USERS = 1000
MOST_EVENTS_PER_USER = 5
MOST_NEGATIVES = 20_000
USERS_AT_ONCE = 50


def _cells(columns: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows that have a column, and their columns."""
    [rows] = (columns >= 0).nonzero(as_tuple=True)
    return rows, columns[rows]


class Validation:
    """The held-out events: up to a fifth of each chosen history. `remaining` is left to train on."""

    def __init__(
        self, histories: Sequence[Ints], item_count: int, max_history: int, rng: np.random.Generator
    ) -> None:
        users = rng.permutation([user for user, history in enumerate(histories) if len(history) > 1])
        # Taking the last event of every short history would leave little to learn from.
        users = users[: min(MOST_USERS, max(1, sum(map(len, histories)) // 20))]
        chosen = [histories[user] for user in users]
        held = np.clip([len(history) // 5 for history in chosen], 1, min(MOST_EVENTS_PER_USER, max_history))
        self.remaining = list(histories)
        for user, count in zip(users, held, strict=True):
            self.remaining[user] = histories[user][:-count]
        self._windows = torch.tensor(latest_windows(chosen, max_history + 1, opening=item_count))
        self._is_held = torch.tensor(np.arange(max_history, 0, -1) <= held[:, None])
        self._negatives = torch.tensor(rng.permutation(item_count)[:MOST_NEGATIVES])
        # Each token's column among the negatives, or −1.
        self._columns = torch.full([item_count + 1], -1)
        self._columns[self._negatives] = torch.arange(len(self._negatives))

    @torch.no_grad()
    def ndcg(self, network: SasrecNetwork) -> float:
        """Mean 1 / log2(1 + rank) of the held events. A cut-off at ten would be too noisy to stop on."""
        device = network.gain.device
        negatives, columns = self._negatives.to(device), self._columns.to(device)
        embeddings, biases = network.embeddings[negatives], network.item_biases[negatives]
        gains = []
        for windows, is_held in zip(
            self._windows.to(device).split(USERS_AT_ONCE),
            self._is_held.to(device).split(USERS_AT_ONCE),
            strict=True,
        ):
            states, targets = network(windows[:, :-1])[is_held], windows[:, 1:][is_held]
            last, logits = windows[:, :-1][is_held], torch.addmm(biases, states, embeddings.T)
            logits[_cells(columns[last])] += network.repeat * REPEAT_SCALE
            logits[_cells(columns[targets])] = -torch.inf
            ahead = logits >= network.logits(states, targets[:, None], last)
            gains.append(1 / torch.log2(2 + ahead.sum(1, dtype=torch.int32)))
        return torch.cat(gains).mean().item()
