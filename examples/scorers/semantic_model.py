"""Trains a small GPT-2 that writes items as semantic ids, into a folder for `--model hf:FOLDER`."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from slatepace.engine.models.clusters import k_means, nearest
from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.schemas.model_card import ModelCard

OPENING, IGNORED = 0, -100
LEVELS = 2
# Training windows hold a history and the slate that follows it.
MAX_HISTORY, WINDOW = 14, 24
BATCH = 16


def semantic_ids(embeddings: np.ndarray, counts: np.ndarray, branches: int, seed: int) -> np.ndarray:
    """Residual k-means, then an item's rank by popularity in its cell. Each level has tokens of its own."""
    rng, columns = np.random.default_rng(seed), []
    residuals = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    for _ in range(LEVELS):
        centres = k_means(residuals, branches, rng)
        columns.append(nearest(residuals, centres))
        residuals = residuals - centres[columns[-1]]
    ranks, filled = np.zeros(len(embeddings), int), np.zeros((branches,) * LEVELS, int)
    for item in np.argsort(-counts, kind="stable"):
        cell = tuple(column[item] for column in columns)
        ranks[item] = filled[cell]
        filled[cell] += 1
    return np.stack([*columns, ranks], axis=1) + 1 + branches * np.arange(LEVELS + 1)


def windows(histories: Sequence[np.ndarray], ids: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
    """Every history, cut at fresh places into rows of tokens."""
    pieces = [
        piece
        for history in histories
        for piece in np.split(
            history, range(rng.integers(WINDOW) if len(history) > WINDOW else 0, len(history), WINDOW)
        )
        if len(piece)
    ]
    rows = np.full((len(pieces), 1 + WINDOW * ids.shape[1]), IGNORED)
    for row, piece in zip(rows, pieces, strict=True):
        row[: 1 + ids[piece].size] = [OPENING, *ids[piece].ravel()]
    return torch.tensor(rng.permutation(rows))


def train_semantic_model(
    histories: Sequence[np.ndarray],
    items: Sequence[str],
    sasrec: SasrecScorer,
    folder: Path,
    epochs: int = 18,
    branches: int = 16,
    card: ModelCard | None = None,
    seed: int = 0,
) -> None:
    """`histories` index `items`, all of which `sasrec` must know."""
    places = {item: place for place, item in enumerate(sasrec.items)}
    histories = [np.asarray(history) for history in histories if len(history)]
    counts = np.bincount(np.concatenate(histories), minlength=len(items))
    ids = semantic_ids(sasrec.weights.embeddings[[places[item] for item in items]], counts, branches, seed)
    config = GPT2Config(
        vocab_size=int(ids.max()) + 1,
        n_positions=1 + WINDOW * ids.shape[1],
        n_embd=64,
        n_layer=2,
        n_head=2,
        n_inner=128,
        activation_function="relu",
        attn_pdrop=0,
        embd_pdrop=0,
        resid_pdrop=0,
        bos_token_id=OPENING,
        eos_token_id=OPENING,
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = GPT2LMHeadModel(config)
    optimiser, rng = torch.optim.AdamW(network.parameters(), weight_decay=0.05), np.random.default_rng(seed)
    for epoch in range(epochs):
        optimiser.param_groups[0]["lr"] = 0.004 * (1 - epoch / epochs)
        for batch in windows(histories, ids, rng).split(BATCH):
            logits = network(batch[:, :-1].clamp(min=OPENING), use_cache=False).logits
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten()).backward()
            optimiser.step()
            optimiser.zero_grad()

    network.save_pretrained(folder)
    Path(folder, "semantic_ids.json").write_text(json.dumps(dict(zip(items, ids.tolist(), strict=True))))
    options = {"max_history": MAX_HISTORY, "card": (card or ModelCard()).model_dump()}
    Path(folder, "slatepace.json").write_text(json.dumps(options))
