"""Gradient steps on next-item cross-entropy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models.network import SasrecNetwork, checked_device
from slatepace.engine.models.settings import TrainSettings
from slatepace.engine.models.weights import REPEAT_SCALE, Weights
from slatepace.engine.models.windows import NO_TARGET, packed_windows

# A small log gets smaller batches, or its epochs would be too few steps to show progress.
LEAST_STEPS_PER_EPOCH = 16
AVERAGINGS_PER_EPOCH = 16
AVERAGING_RATE = 0.08
# Smaller shares would be denormal numbers, which are very slow to multiply.
LEAST_LOGIT = -30.0
ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.98,
    "eps": 1e-6,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
}


class Learner:
    """Trains one network, and keeps in `averaged` a moving average of it, which ranks better."""

    def __init__(self, weights: Weights, settings: TrainSettings, rng: np.random.Generator) -> None:
        self._settings, self._rng, self._device = settings, rng, checked_device(settings.device)
        self._generator = torch.Generator(self._device).manual_seed(int(rng.integers(2**63)))
        self._network = SasrecNetwork(weights, settings.heads).to(self._device)
        self.averaged = SasrecNetwork(weights, settings.heads).to(self._device).requires_grad_(False)
        self.steps = self._averagings = 0
        # For each parameter: itself, and Adam's two moments and step count.
        self._adam = [
            (weight, torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for weight in self._network.parameters()
        ]

    def run_epoch(self, histories: Sequence[Ints]) -> None:
        settings, item_count = self._settings, self._network.opening
        tokens, targets = packed_windows(histories, settings.max_history, item_count, self._rng)
        steps = min(len(tokens), max(LEAST_STEPS_PER_EPOCH, len(tokens) // settings.batch_size))
        # Drawing by the root of popularity meets the likely negatives often and still reaches every item.
        chances = np.sqrt(np.bincount(targets[targets != NO_TARGET], minlength=item_count) + 1)
        chances /= chances.sum()
        draws = self._rng.choice(item_count, (steps, settings.negatives), p=chances)
        for step in range(steps):
            if item_count <= settings.negatives:
                negatives, stands_for = np.arange(item_count), np.ones(item_count)
            else:
                negatives, times = np.unique(draws[step], return_counts=True)
                stands_for = times / (chances[negatives] * settings.negatives)
            self._step(tokens[step::steps], targets[step::steps].ravel(), negatives, np.log(stands_for))
            if (steps - 1 - step) % max(1, steps // AVERAGINGS_PER_EPOCH) == 0:
                self._average()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)

    def _cells(self, negatives: Ints, items: Ints) -> tuple[Tensor, Tensor]:
        """The rows whose item is among the sorted negatives, and the columns where it is."""
        columns = np.searchsorted(negatives, items).clip(max=len(negatives) - 1)
        rows = np.flatnonzero(negatives[columns] == items)
        return self._tensor(rows), self._tensor(columns[rows])

    def _dropout(self, states: Tensor) -> Tensor:
        # One random byte for each value is several times quicker than torch's dropout on the CPU.
        words = torch.empty(states.numel() // 8 + 1, dtype=torch.int64, device=self._device)
        noise = words.random_(-(2**63), None, generator=self._generator).view(torch.uint8)
        dropped = round(self._settings.dropout * 256)
        kept = noise[: states.numel()].view(states.shape).float().ge_(dropped)
        return states * kept.mul_(256 / (256 - dropped))

    def _step(self, tokens: Ints, targets: Ints, negatives: Ints, log_weights: Floats) -> None:
        """Each target competes with the sorted `negatives`, weighted to stand for all items (logQ)."""
        network, counted = self._network, np.flatnonzero(targets != NO_TARGET)
        targets = targets[counted]
        # Only the embeddings in use are differentiated and updated, so a step's cost ignores the rest.
        used, places = map(
            self._tensor, np.unique(np.r_[tokens.ravel(), targets, negatives], return_inverse=True)
        )
        table = network.embeddings.detach().index_select(0, used).requires_grad_()
        embedded, right, wrong = table.index_select(0, places).split(
            [tokens.size, len(targets), len(negatives)]
        )
        right_biases, wrong_biases = network.item_biases.index_select(
            0, self._tensor(np.r_[targets, negatives])
        ).split([len(targets), len(negatives)])
        states = network.encode(
            embedded.view(*tokens.shape, -1),
            network.attention_bias(self._tensor(tokens)),
            dropout=self._dropout,
        )
        states = states.flatten(0, 1).index_select(0, self._tensor(counted))
        own = (states * right).sum(1) + right_biases
        last = tokens.ravel()[counted]
        own = own + network.repeat_shift(self._tensor(targets), self._tensor(last))
        repeats, repeat_shift = self._cells(negatives, last), network.repeat * REPEAT_SCALE
        # The table of the negatives' logits is by far the largest, so it is differentiated here, in place.
        with torch.no_grad():
            others = torch.addmm(wrong_biases + self._tensor(log_weights).float(), states, wrong.T)
            others.index_put_(repeats, repeat_shift, accumulate=True)
            others[self._cells(negatives, targets)] = -torch.inf
            # Cross-entropy's gradient is the softmax less the truth.
            top = torch.maximum(others.amax(1), own)
            shares = others.sub_(top[:, None]).clamp_(min=LEAST_LOGIT).exp_()
            missed = shares.sum(1)
            total = missed + (own - top).exp()
            shares /= total[:, None]
            slopes = -missed / total, shares @ wrong, shares.T @ states, shares.sum(0), shares[repeats].sum()
        parts = zip((own, states, wrong, wrong_biases, repeat_shift), slopes, strict=True)
        # One number, since `backward` with given slopes first spends seconds on imports.
        torch.stack([(part * slope).sum() for part, slope in parts]).sum().backward()
        self._update(used, table)
        self.steps += 1

    @torch.no_grad()
    def _update(self, used: Tensor, table: Tensor) -> None:
        (embeddings, *moments, count), *dense = self._adam
        rows = (table, *(moment.index_select(0, used) for moment in moments))
        weights, means, squares, counts = map(list, zip((*rows, count), *dense, strict=True))
        gradients = [weight.grad for weight in weights]
        # The function, since torch's optimiser classes spend seconds importing its compiler.
        adam(
            weights,
            gradients,
            means,
            squares,
            [],
            counts,
            fused=True,
            lr=self._settings.learning_rate,
            **ADAM,
        )
        for whole, part in zip((embeddings, *moments), rows, strict=True):
            whole.index_copy_(0, used, part)
        self._network.zero_grad()

    @torch.no_grad()
    def _average(self) -> None:
        self._averagings += 1
        rate = max(AVERAGING_RATE, 2 / (1 + self._averagings))
        for average, current in zip(self.averaged.parameters(), self._network.parameters(), strict=True):
            average.lerp_(current, rate)
