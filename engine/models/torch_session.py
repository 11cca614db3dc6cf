"""Slates in progress on a torch device."""

import torch
from torch import Tensor

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models.network import SasrecNetwork


class TorchSession:
    """A `Session` in torch. Each step takes a column of the cache, which rows that stay put never see."""

    @torch.inference_mode()
    def __init__(self, network: SasrecNetwork, windows: Ints, slots: int) -> None:
        (rows, length), heads = windows.shape, len(network.slopes)
        self._network = network
        self._cache = network.gain.new_zeros(
            len(network.matrices), 2, rows, heads, length + slots, len(network.gain) // heads
        )
        tokens = self._tensor(windows)
        history = (tokens == network.opening).cumsum(1)
        self._visible = torch.nn.functional.pad(history == history[:, -1:], (0, slots))
        self._end, self._last = length, tokens[:, -1]
        self._latest = network(tokens, self._remember)[:, -1]

    def _tensor(self, indices: Ints) -> Tensor:
        return torch.tensor(indices, dtype=torch.int64, device=self._cache.device)

    def _remember(self, block: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        kept = self._cache[block, ..., : self._end, :]
        kept[..., -keys.shape[2] :, :] = torch.stack((keys, values))
        return kept[0], kept[1]

    def state(self, row: int) -> Floats:
        return self._latest[row].numpy(force=True)

    @torch.inference_mode()
    def score(self, candidates: Ints | None) -> Floats:
        listed = None if candidates is None else self._tensor(candidates)
        return self._network.logits(self._latest, listed, self._last).numpy(force=True)

    @torch.inference_mode()
    def advance(self, chosen: Ints) -> None:
        network, tokens = self._network, self._tensor(chosen)[:, None]
        self._visible[:, self._end] = tokens[:, 0] >= 0
        self._end += 1
        visible = self._visible[:, None, None, : self._end]
        ages = visible.sum(-1, keepdim=True) - visible.cumsum(-1)
        bias = torch.where(visible, -network.slopes * ages, -torch.inf)
        states = network.encode(network.embeddings[tokens], bias, self._remember)[:, 0]
        self._latest = torch.where(tokens >= 0, states, self._latest)
        self._last = torch.where(tokens[:, 0] >= 0, tokens[:, 0], self._last)
