"""Gradient steps on next-item cross-entropy."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from slatepace.engine.arrays import Ints
from slatepace.engine.models.network import SasrecNetwork, checked_device
from slatepace.engine.models.settings import TrainSettings
from slatepace.engine.models.weights import Weights
from slatepace.engine.models.windows import NO_TARGET, packed_windows

# A small log gets smaller batches, or its epochs would be too few steps to show progress.
LEAST_STEPS_PER_EPOCH = 16
AVERAGINGS_PER_EPOCH = 16
AVERAGING_RATE = 0.08
# Above this many items, touching every embedding at every step costs more than the step.
SPARSE_ABOVE = 30_000
BETAS = (0.9, 0.98)


class Learner:
    """Trains one network, and keeps in `averaged` a moving average of it, which ranks better."""

    def __init__(self, weights: Weights, settings: TrainSettings, rng: np.random.Generator) -> None:
        self._settings, self._rng, self._device = settings, rng, checked_device(settings.device)
        self._generator = torch.Generator(self._device).manual_seed(int(rng.integers(2**63)))
        self._network = SasrecNetwork(weights, settings.heads).to(self._device)
        self.averaged = SasrecNetwork(weights, settings.heads).to(self._device).requires_grad_(False)
        self._averagings = 0
        self._sparse = self._network.opening > SPARSE_ABOVE
        dense = list(self._network.parameters())
        self._optimisers: list[torch.optim.Optimizer] = []
        if self._sparse:
            self._optimisers.append(torch.optim.SparseAdam([dense.pop(0)], settings.learning_rate, BETAS))
        self._optimisers.append(torch.optim.Adam(dense, settings.learning_rate, BETAS, fused=True))

    def run_epoch(self, histories: Sequence[Ints]) -> None:
        settings, item_count = self._settings, self._network.opening
        tokens, targets = packed_windows(histories, settings.max_history, item_count, self._rng)
        steps = min(len(tokens), max(LEAST_STEPS_PER_EPOCH, len(tokens) // settings.batch_size))
        # Drawing by the root of popularity meets the likely rivals often and still reaches every item.
        chances = np.sqrt(np.bincount(targets[targets != NO_TARGET], minlength=item_count) + 1)
        chances /= chances.sum()
        draws = self._rng.choice(item_count, (steps, min(settings.negatives, item_count)), p=chances)
        log_expected = self._tensor(np.log(chances * settings.negatives).astype(np.float32))
        for step in range(steps):
            batch = self._tensor(tokens[step::steps]), self._tensor(targets[step::steps])
            self._loss(*batch, self._tensor(draws[step]), log_expected).backward()
            for optimiser in self._optimisers:
                optimiser.step()
                optimiser.zero_grad()
            if (steps - 1 - step) % max(1, steps // AVERAGINGS_PER_EPOCH) == 0:
                self._average()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)

    def _dropout(self, states: Tensor) -> Tensor:
        # One random byte for each value is several times quicker than torch's dropout on the CPU.
        words = torch.empty(states.numel() // 8 + 1, dtype=torch.int64, device=self._device)
        noise = words.random_(-(2**63), None, generator=self._generator).view(torch.uint8)
        dropped = round(self._settings.dropout * 256)
        kept = noise[: states.numel()].view(states.shape).float().ge_(dropped)
        return states * kept.mul_(256 / (256 - dropped))

    def _loss(self, tokens: Tensor, targets: Tensor, negatives: Tensor, log_expected: Tensor) -> Tensor:
        network, targets = self._network, targets.flatten()
        counted, targets = targets != NO_TARGET, targets.clamp(min=0)
        wanted = (tokens.flatten(), targets, negatives)
        embedded, right, wrong = functional.embedding(
            torch.cat(wanted), network.embeddings, sparse=self._sparse
        ).split([len(part) for part in wanted])
        states = network.encode(
            embedded.view(*tokens.shape, -1), network.attention_bias(tokens), dropout=self._dropout
        ).flatten(0, 1)
        if network.opening <= self._settings.negatives:
            losses = functional.cross_entropy(network.logits(states), targets, reduction="none")
        else:
            # Less the log of how often each is drawn, the negatives estimate the full softmax's sum.
            biases = network.item_biases.index_select(0, negatives) - log_expected[negatives]
            rivals = torch.addmm(biases, states, wrong.T)
            own = (states * right).sum(1) + network.item_biases.index_select(0, targets)
            # This is logsumexp, through the one fused kernel that torch has for it.
            first = torch.zeros_like(targets)
            log_sum = functional.cross_entropy(rivals, first, reduction="none")
            log_sum = log_sum + states @ wrong[0] + biases[0]
            losses = functional.softplus(log_sum - own)
        return (losses * counted).mean()

    @torch.no_grad()
    def _average(self) -> None:
        self._averagings += 1
        rate = max(AVERAGING_RATE, 2 / (1 + self._averagings))
        for average, current in zip(self.averaged.parameters(), self._network.parameters(), strict=True):
            average.lerp_(current, rate)
