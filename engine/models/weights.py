"""SASRec's parameters as plain arrays, which torch trains and either torch or numba serves."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.models.settings import TrainSettings

QUERY, KEY, VALUE, MERGE, HIDDEN, OUTPUT = LAYERS = range(6)
NORM_EPSILON = 1e-5
# Adam moves every weight at one pace, and this one has further to go than the rest.
REPEAT_SCALE = 8


class Weights(NamedTuple):
    """SASRec's parameters.

    The last embedding is the token that opens a history. Each block has one matrix for each of LAYERS.
    `repeat` shifts the logit of the item just taken, which tied embeddings would otherwise always favour.
    """

    embeddings: Floats
    item_biases: Floats
    matrices: Floats
    biases: Floats
    gain: Floats
    repeat: Floats


def shapes(item_count: int, settings: TrainSettings) -> dict[str, tuple[int, ...]]:
    width, blocks = settings.width, settings.blocks
    return {
        "embeddings": (item_count + 1, width),
        "item_biases": (item_count,),
        "matrices": (blocks, len(LAYERS), width, width),
        "biases": (blocks, len(LAYERS), width),
        "gain": (width,),
        "repeat": (1,),
    }


def random_weights(item_count: int, settings: TrainSettings) -> Weights:
    rng = np.random.default_rng(settings.seed)
    arrays = {name: np.zeros(shape, np.float32) for name, shape in shapes(item_count, settings).items()}
    for name, spread in (("embeddings", 0.15), ("matrices", 0.5)):
        rng.standard_normal(dtype=np.float32, out=arrays[name])
        arrays[name] *= spread / settings.width**0.5
    arrays["gain"] += 1
    return Weights(**arrays)


def recency_slopes(heads: int) -> Floats:
    """What each head takes off an attention logit per step back (ALiBi, Press and others, 2022).

    Relative positions keep a KV cache valid however far a slate runs past the trained length.

    >>> recency_slopes(2).tolist()
    [0.25, 0.015625]
    """
    return (2.0 ** (-8 * (np.arange(heads) + 0.5) / heads)).astype(np.float32)
