"""SASRec (Kang and McAuley, 2018) in torch, with normalisation first and relative positions."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from slatepace.engine.models.weights import (
    HIDDEN,
    KEY,
    MERGE,
    NORM_EPSILON,
    OUTPUT,
    QUERY,
    REPEAT_SCALE,
    VALUE,
    Weights,
    recency_slopes,
)
from slatepace.schemas.errors import ModelError

Dropout = Callable[[Tensor], Tensor]
# Takes a block's number and its new keys and values; gives back all that the block may attend to.
Cache = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]


def checked_device(name: str) -> torch.device:
    if name not in ("cpu", "cuda") and not (name.startswith("cuda:") and name[5:].isdecimal()):
        raise ModelError(f"device {name!r} should be cpu, cuda or cuda:N")
    if name != "cpu" and int(name[5:] or 0) >= torch.cuda.device_count():
        raise ModelError(f"device {name!r}: torch finds {torch.cuda.device_count()} CUDA devices; use cpu")
    return torch.device(name)


def _normalised(states: Tensor) -> Tensor:
    return functional.layer_norm(states, states.shape[-1:], eps=NORM_EPSILON)


class SasrecNetwork(nn.Module):
    """SASRec as a torch module.

    `network.logits(network(tokens)[:, -1], last=tokens[:, -1])` scores each row's next item.
    A token is an item or `opening`. Nothing attends across an opening, so it also pads rows on the
    left and parts the histories that share a row.
    """

    slopes: Tensor

    def __init__(self, weights: Weights, heads: int) -> None:
        super().__init__()
        self.embeddings, self.item_biases, self.matrices, self.biases, self.gain, self.repeat = (
            nn.Parameter(torch.tensor(array)) for array in weights
        )
        self.register_buffer("slopes", torch.tensor(recency_slopes(heads))[:, None, None])
        self.opening = len(weights.item_biases)

    def weights(self) -> Weights:
        return Weights(*(getattr(self, name).numpy(force=True).copy() for name in Weights._fields))

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        return self.encode(self.embeddings[tokens], self.attention_bias(tokens), cache)

    def logits(self, states: Tensor, candidates: Tensor | None = None, last: Tensor | None = None) -> Tensor:
        """`last` holds the token that each state ends on; without it no repeat is shifted."""
        if candidates is None:
            logits = functional.linear(states, self.embeddings[:-1], self.item_biases)
        else:
            logits = (self.embeddings[candidates] @ states[..., None])[..., 0] + self.item_biases[candidates]
        if last is None:
            return logits
        items = torch.arange(self.opening, device=last.device) if candidates is None else candidates
        return logits + self.repeat_shift(items, last[..., None])

    def repeat_shift(self, items: Tensor, last: Tensor) -> Tensor:
        return (items == last) * (self.repeat * REPEAT_SCALE)

    def attention_bias(self, tokens: Tensor) -> Tensor:
        steps = torch.arange(tokens.shape[1], device=tokens.device)
        ages = steps[:, None] - steps
        history = (tokens == self.opening).cumsum(1)[:, None]
        visible = (ages >= 0) & (history[..., None] == history[..., None, :])
        return torch.where(visible, -self.slopes * ages, -torch.inf)

    def encode(
        self,
        embedded: Tensor,
        attention_bias: Tensor,
        cache: Cache | None = None,
        dropout: Dropout = lambda states: states,
    ) -> Tensor:
        rows, length, width = embedded.shape
        states = dropout(embedded.flatten(0, 1) * width**0.5)
        for block, (stacked, offsets) in enumerate(zip(self.matrices, self.biases, strict=True)):
            matrices, biases = stacked.unbind(), offsets.unbind()
            normal = _normalised(states)
            queries, keys, values = (
                torch.addmm(biases[layer], normal, matrices[layer])
                .view(rows, length, len(self.slopes), width // len(self.slopes))
                .transpose(1, 2)
                for layer in (QUERY, KEY, VALUE)
            )
            if cache:
                keys, values = cache(block, keys, values)
            attended = functional.scaled_dot_product_attention(queries, keys, values, attention_bias)
            attended = attended.transpose(1, 2).reshape(-1, width)
            states = states + dropout(torch.addmm(biases[MERGE], attended, matrices[MERGE]))
            hidden = torch.addmm(biases[HIDDEN], _normalised(states), matrices[HIDDEN]).relu()
            states = states + dropout(torch.addmm(biases[OUTPUT], hidden, matrices[OUTPUT]))
        return (_normalised(states) * self.gain).view(rows, length, width)
