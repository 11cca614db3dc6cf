"""Trains SASRec for relevance only; quotas and objectives never reach it."""

from collections.abc import Callable, Sequence

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models.learner import Learner
from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.settings import TrainSettings
from slatepace.engine.models.validation import Validation
from slatepace.engine.models.weights import Weights, random_weights
from slatepace.schemas.errors import ModelError

__all__ = ["TrainSettings", "train_sasrec"]

# An epoch that gains less than this share of the best NDCG so far uses up patience.
LEAST_GAIN = 0.003
# On a small log NDCG stays at popularity's for some epochs before it climbs.
LEAST_STEPS = 128


def train_sasrec(
    histories: Sequence[Ints],
    items: Sequence[str],
    settings: TrainSettings,
    on_epoch: Callable[[int, float], None] | None = None,
    warm_start: SasrecScorer | None = None,
) -> SasrecScorer:
    """Trains SASRec until held-out NDCG stalls, then takes the best weights once through every event.

    Args:
        histories: For each user, the indices into `items` of what they took, oldest first.
        items: The distinct item ids.
        settings: The model's size, and how to train it.
        on_epoch: Called with each epoch's number, from 1, and its NDCG.
        warm_start: An earlier model to continue from. It has already seen what would be held out, so it
            trains on everything for `warm_epochs`, and the NDCG reported is of trained events.

    Returns:
        The trained scorer. Wrap it in a `Model` to save or serve it.

    Raises:
        ModelError: No history has two items, an id repeats, an index is out of range, `warm_start` has
            another size, the device is missing, or training diverges.

    >>> histories = [np.array([0, 1, 2]), np.array([2, 0])]
    >>> train_sasrec(histories, ["bread", "butter", "jam"], TrainSettings(width=8, epochs=1)).items
    ['bread', 'butter', 'jam']
    """
    histories = [np.asarray(history) for history in histories if len(history)]
    if all(len(history) < 2 for history in histories):
        raise ModelError("training needs a user with at least two positive events")
    if len(set(items)) < len(items):
        raise ModelError("the vocabulary names an item twice")
    events = np.concatenate(histories)
    if events.min() < 0 or events.max() >= len(items):
        raise ModelError(f"a history holds an index outside the vocabulary of {len(items)} items")

    rng = np.random.default_rng([settings.seed, len(events)])
    validation = Validation(histories, len(items), settings.max_history, rng)
    report = on_epoch or (lambda epoch, ndcg: None)
    # Biases that start as popularity save the first epochs, and count new events sooner than gradients do.
    weights, popularity = random_weights(len(items), settings), _log_counts(histories, len(items))
    if warm_start is None:
        weights.item_biases[:] = earlier_popularity = _log_counts(validation.remaining, len(items))
        weights = _best_weights(Learner(weights, settings, rng), validation, settings, report)
        weights.item_biases[:] += popularity - earlier_popularity
        learner = Learner(weights, settings, rng)
        learner.run_epoch(histories)
    else:
        weights.item_biases[:] = popularity
        _inherit(weights, items, settings, warm_start)
        learner = Learner(weights, settings, rng)
        for epoch in range(1, min(settings.epochs, settings.warm_epochs) + 1):
            learner.run_epoch(histories)
            report(epoch, validation.ndcg(learner.averaged))
    return SasrecScorer(list(items), learner.averaged.weights(), settings)


def _log_counts(histories: Sequence[Ints], item_count: int) -> Floats:
    return np.log1p(np.bincount(np.concatenate(histories), minlength=item_count))


def _inherit(weights: Weights, items: Sequence[str], settings: TrainSettings, earlier: SasrecScorer) -> None:
    for key in ("width", "blocks", "heads"):
        if (theirs := getattr(earlier.settings, key)) != (ours := getattr(settings, key)):
            raise ModelError(f"the model to continue from has {key} {theirs}, not {ours}")
    places = {item: place for place, item in enumerate(earlier.items)}
    old = np.array([places.get(item, -1) for item in items])
    known = np.flatnonzero(old >= 0)
    weights.embeddings[known] = earlier.weights.embeddings[old[known]]
    weights.embeddings[-1] = earlier.weights.embeddings[-1]
    for name in ("matrices", "biases", "gain", "repeat"):
        getattr(weights, name)[:] = getattr(earlier.weights, name)


def _best_weights(
    learner: Learner, validation: Validation, settings: TrainSettings, report: Callable[[int, float], None]
) -> Weights:
    best_ndcg, last_gain = 0.0, 0
    for epoch in range(1, settings.epochs + 1):
        learner.run_epoch(validation.remaining)
        if not all(parameter.isfinite().all() for parameter in learner.averaged.parameters()):
            raise ModelError(f"training diverged in epoch {epoch}; lower learning_rate")
        ndcg = validation.ndcg(learner.averaged)
        report(epoch, ndcg)
        if ndcg > best_ndcg * (1 + LEAST_GAIN):
            last_gain = epoch
        if ndcg >= best_ndcg:
            best_ndcg, best = ndcg, learner.averaged.weights()
        if epoch - last_gain >= settings.patience and learner.steps >= LEAST_STEPS:
            break
    return best
