"""Small models, and the simulated histories that they learn from."""

import json

import numpy as np

from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.settings import TrainSettings
from slatepace.engine.models.weights import Weights, shapes

SMALL = TrainSettings(width=16, max_history=8, epochs=8, learning_rate=0.01)


def names(count):
    return [f"item-{number}" for number in range(count)]


def walks(item_count, users=150, seed=0):
    """Histories in which each item is followed by the next one."""
    rng = np.random.default_rng(seed)
    return [(rng.integers(item_count) + np.arange(rng.integers(2, 25))) % item_count for _ in range(users)]


def random_sasrec(item_count=40, **changes):
    """Every weight is large and none is zero, so that a slip anywhere shows in the scores."""
    settings, rng = SMALL.model_copy(update=changes), np.random.default_rng(0)
    arrays = {key: rng.normal(0, 0.4, shape) for key, shape in shapes(item_count, settings).items()}
    weights = Weights(**{key: array.astype(np.float32) for key, array in arrays.items()})
    return SasrecScorer(names(item_count), weights, settings)


def random_table(item_count=40, longest=3):
    """Token sequences of mixed lengths, some of which share prefixes."""
    rng = np.random.default_rng(0)
    return {name: rng.integers(1, 12, rng.integers(1, longest + 1)).tolist() for name in names(item_count)}


def language_model(kind="gpt2", context=64):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(
        kind,
        vocab_size=12,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=context,
        initializer_range=0.3,
        bos_token_id=0,
        eos_token_id=0,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return AutoModelForCausalLM.from_config(config)


def save_language_model(folder, kind="gpt2"):
    language_model(kind).save_pretrained(folder)
    (folder / "semantic_ids.json").write_text(json.dumps(random_table()))
    return f"hf:{folder}"


def on_torch(scorer):
    """The same model served as on CUDA, with the CPU as its device."""
    twin = SasrecScorer(scorer.items, scorer.weights, scorer.settings)
    twin._network = twin.network()
    return twin
