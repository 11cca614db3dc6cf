"""A causal language model that writes each item as a few tokens, as a scorer of whole items."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models.trie import Subtree, Trie
from slatepace.schemas.errors import ModelError

MOST_TOKENS_PER_ITEM = 32


class SemanticIdScorer:
    """A `Scorer` on a language model.

    An item's score is the sum of its tokens' log-probabilities after the opening token and the history.
    `network` is a `transformers` causal model, already on its device.
    """

    def __init__(self, network: Any, table: Mapping[str, Sequence[int]], max_history: int = 50) -> None:
        config, known = network.config, network.get_input_embeddings().num_embeddings
        if not table:
            raise ModelError("the table of semantic ids is empty")
        for item, code in table.items():
            if not 0 < len(code) <= MOST_TOKENS_PER_ITEM or not all(0 <= token < known for token in code):
                raise ModelError(f"item {item!r} needs 1 to {MOST_TOKENS_PER_ITEM} token ids below {known}")
        self.opening = getattr(config, "bos_token_id", None)
        if self.opening is None or not 0 <= self.opening < known:
            raise ModelError(f"the model's config needs a bos_token_id below {known}, to open each history")
        self.network, self.max_history = network.eval(), max_history
        self.items: Sequence[str] = list(table)
        self.codes = [list(code) for code in table.values()]
        self.trie = Trie(self.codes)
        limits = (getattr(config, key, None) for key in ("max_position_embeddings", "sliding_window"))
        self.room = min((limit for limit in limits if limit), default=np.inf) - self.trie.longest + 1
        if self.room < 1:
            raise ModelError(f"an item of {self.trie.longest} tokens is longer than the model's context")
        digest = hashlib.sha256(json.dumps([self.items, self.codes, self.opening, max_history]).encode())
        for weight in network.parameters():
            digest.update(weight.detach().flatten().view(torch.uint8).cpu().numpy().data)
        self.version = digest.hexdigest()[:12]

    def start(self, histories: Sequence[Ints], slots: int) -> "SemanticIdSession":
        return SemanticIdSession([Context(self, history.tolist()) for history in histories], len(self.items))

    @torch.inference_mode()
    def check_against_plain_pass(self) -> None:
        """Refuses an architecture that ignores masks or positions, and would score wrongly in silence."""
        context = Context(self, [0])
        items = np.unique(np.linspace(0, len(self.items) - 1, 8).astype(int))
        for item, score in zip(items, context.score(items), strict=True):
            code = self.codes[item]
            tokens = torch.tensor([context.tokens + code[:-1]], device=self.network.device)
            chances = self.network(tokens).logits[0, -len(code) :].float().log_softmax(-1)
            plain = chances[range(len(code)), code].sum().item()
            if not abs(score - plain) < 1e-3:
                raise ModelError(
                    f"item {self.items[item]!r} scores {score:.4g} over the trie and {plain:.4g} in a plain "
                    "pass; the model must have finite weights and take position ids and a 4D attention mask"
                )


class Context:
    """One row's tokens and their KV cache. The last token is never cached, as it is the trie's root."""

    def __init__(self, scorer: SemanticIdScorer, history: list[int]) -> None:
        self._scorer, self._history = scorer, history
        self._restart()

    def _restart(self) -> None:
        from transformers import DynamicCache

        scorer, tokens = self._scorer, list[int]()
        for item in reversed(self._history[-scorer.max_history :]):
            if 1 + len(scorer.codes[item]) + len(tokens) > scorer.room:
                break
            tokens = scorer.codes[item] + tokens
        self.tokens: list[Any] = [scorer.opening, *tokens]
        self._cache = DynamicCache()

    def append(self, item: int) -> None:
        self._history.append(item)
        self.tokens += self._scorer.codes[item]
        if len(self.tokens) > self._scorer.room:
            self._restart()

    def score(self, items: Ints) -> Floats:
        trie = self._scorer.trie
        distinct, places = np.unique(items, return_inverse=True)
        scores = np.empty(len(distinct), np.float32)
        for subtree in trie.subtrees(distinct):
            chances = self._log_chances(subtree)[subtree.paths, trie.codes[subtree.items]]
            scores[np.searchsorted(distinct, subtree.items)] = chances.sum(
                1, where=trie.in_code[subtree.items]
            )
        return scores[places]

    @torch.inference_mode()
    def _log_chances(self, subtree: Subtree) -> Floats:
        """Each node's next-token distribution, from one pass in which nodes see only their ancestors."""
        network, nodes = self._scorer.network, len(subtree.tokens)
        cached, root = self._cache.get_seq_length(), len(self.tokens) - 1
        visible = np.tri(root - cached + nodes, root + nodes, cached, dtype=bool)
        visible[-nodes:, -nodes:] = subtree.ancestry
        tokens, positions, mask = (
            torch.tensor(array[None], device=network.device)
            for array in (
                np.r_[self.tokens[cached:], subtree.tokens[1:]],
                np.r_[cached:root, root + subtree.depths],
                np.where(visible, np.float32(0), np.finfo(np.float32).min)[None],
            )
        )
        output = network(
            tokens, position_ids=positions, attention_mask=mask, past_key_values=self._cache, use_cache=True
        )
        self._cache.crop(-nodes)
        return output.logits[0, -nodes:].log_softmax(-1).numpy(force=True)


class SemanticIdSession:
    def __init__(self, rows: list[Context], item_count: int) -> None:
        self._rows, self._item_count = rows, item_count

    def score(self, candidates: Ints | None) -> Floats:
        if candidates is None:
            candidates = np.tile(np.arange(self._item_count), (len(self._rows), 1))
        scores = np.zeros(candidates.shape, np.float32)
        for row, items, into in zip(self._rows, candidates, scores, strict=True):
            into[items >= 0] = row.score(items[items >= 0])
        return scores

    def advance(self, chosen: Ints) -> None:
        for row, item in zip(self._rows, chosen.tolist(), strict=True):
            if item >= 0:
                row.append(item)
