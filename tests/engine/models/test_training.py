from collections import Counter

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pydantic import ValidationError

from slatepace.engine.models.learner import Learner
from slatepace.engine.models.training import TrainSettings, train_sasrec
from slatepace.engine.models.validation import Validation
from slatepace.engine.models.windows import NO_TARGET, packed_windows
from slatepace.schemas.errors import ModelError
from support.scorers import SMALL, names, random_sasrec, walks


def small(**changes):
    return SMALL.model_copy(update=changes)


def predictions(scorer, items):
    return scorer.start([np.array([item]) for item in items], 0).score(None).argmax(1)


@pytest.fixture(scope="module")
def trained():
    return train_sasrec(walks(30), names(30), SMALL)


def test_learns_what_follows_each_item(trained):
    assert predictions(trained, range(30)).tolist() == [*range(1, 30), 0]


@pytest.mark.parametrize("negatives", [512, 32], ids=["full", "sampled"])
def test_softmax_recovers_the_true_chances(negatives):
    chances = np.r_[0.5, 0.2, 0.1, np.full(50, 0.004)]
    histories = np.random.default_rng(0).choice(53, (300, 30), p=chances)
    scorer = train_sasrec(histories, names(53), small(negatives=negatives, dropout=0, epochs=3))
    found = torch.tensor(scorer.start(histories, 0).score(None)).softmax(1).mean(0)
    assert_allclose(found, chances, atol=0.04)


def test_a_steps_gradient_is_that_of_cross_entropy(monkeypatch):
    scorer, rng = random_sasrec(), np.random.default_rng(0)
    tokens, targets = packed_windows([*walks(40, users=5), np.array([3, 3, 3])], 8, 40, rng)
    network, learner = scorer.network(), Learner(scorer.weights, small(dropout=0), rng)
    logits = network.logits(network(torch.tensor(tokens)), last=torch.tensor(tokens)).flatten(0, 1)
    torch.nn.functional.cross_entropy(
        logits, torch.tensor(targets).flatten(), ignore_index=NO_TARGET, reduction="sum"
    ).backward()
    tables = []
    monkeypatch.setattr(learner, "_update", lambda used, table: tables.append(table))
    learner._step(tokens, targets.ravel(), np.arange(40), np.zeros(40))
    assert_allclose(tables[0].grad, network.embeddings.grad, atol=1e-3)
    for name in ("item_biases", "matrices", "biases", "gain", "repeat"):
        assert_allclose(getattr(learner._network, name).grad, getattr(network, name).grad, atol=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_an_epoch_holds_every_event_once(seed):
    histories = walks(30, users=seed + 1, seed=seed)
    tokens, targets = packed_windows(histories, 1 + seed, 30, np.random.default_rng(seed))
    pairs = Counter(zip(tokens[targets != NO_TARGET], targets[targets != NO_TARGET], strict=True))
    assert pairs == Counter(pair for h in histories for pair in zip([30, *h[:-1]], h, strict=True))


def test_validation_ranks_the_events_that_training_lacks():
    scorer, histories = random_sasrec(max_history=30), walks(40, users=60)
    validation, gains = Validation(histories, 40, 30, np.random.default_rng(0)), []
    for history, remaining in zip(histories, validation.remaining, strict=True):
        for place in range(len(remaining), len(history)):
            scores = scorer.start([history[:place]], 0).score(None)[0]
            gains.append(1 / np.log2(1 + (scores >= scores[history[place]]).sum()))
    assert validation.ndcg(scorer.network()) == pytest.approx(np.mean(gains), abs=1e-5)


def test_stops_early_on_noise_and_reports_each_epoch():
    reports, noise = [], np.random.default_rng(0).integers(30, size=(40, 20))
    train_sasrec(noise, names(30), small(epochs=100), lambda *report: reports.append(report))
    epochs, gains = zip(*reports, strict=True)
    assert epochs == tuple(range(1, len(epochs) + 1)) and len(epochs) < 30
    assert all(0 < gain <= 1 for gain in gains)


def test_the_held_out_events_are_learned_in_the_end():
    # Item 30 is only ever a user's last event, and validation holds out every user's last event.
    histories = [np.r_[np.arange(start, start + 30) % 30, 30] for start in range(100)]
    scorer = train_sasrec(histories, names(32), small(epochs=1))
    scores = scorer.start([history[:-1] for history in histories], 0).score(None)
    assert (scores[:, 30] - scores[:, 31]).mean() > 3


def test_the_last_pass_trains_on_every_event(monkeypatch):
    passes, histories, run_epoch = [], walks(30), Learner.run_epoch
    monkeypatch.setattr(
        Learner,
        "run_epoch",
        lambda self, given: (passes.append(sum(map(len, given))), run_epoch(self, given)),
    )
    train_sasrec(histories, names(30), small(epochs=2))
    assert passes[0] == passes[1] < passes[2] == sum(map(len, histories))


def test_a_seed_fixes_the_model_and_leaves_global_generators_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    versions = [train_sasrec(walks(30), names(30), small(epochs=1, seed=seed)).version for seed in (1, 1, 2)]
    assert versions[0] == versions[1] != versions[2]
    assert torch.equal(before[0], torch.get_rng_state()) and (before[1] == np.random.get_state()[1]).all()


def test_a_warm_start_keeps_items_by_name_and_learns_new_ones(trained):
    items, embeddings = ["new", "newer", *names(30)], trained.weights.embeddings.copy()
    scorer = train_sasrec([np.array([0, 1])] * 40, items, small(learning_rate=0.003), warm_start=trained)
    assert predictions(scorer, [0]) == [1]
    old = scorer.start([np.array([item]) for item in range(2, 31)], 0).score(None)[:, 2:].argmax(1)
    assert np.mean(old == np.arange(1, 30)) > 0.8
    assert (trained.weights.embeddings == embeddings).all()
    with pytest.raises(ModelError, match="width 16, not 32"):
        train_sasrec(walks(30), names(30), small(width=32), warm_start=trained)


@pytest.mark.parametrize("histories", [[[0, 1], [2]], [[0, 0]], [[], [0, 1, 2], [2, 1]]])
def test_tiny_logs_train(histories):
    scorer = train_sasrec([np.array(h, int) for h in histories], names(3), TrainSettings(epochs=5))
    assert np.isfinite(scorer.start([np.array([0])], 0).score(None)).all()


@pytest.mark.parametrize(
    ("histories", "items", "cause"),
    [
        ([], "ab", "at least two"),
        ([[0], [1]], "ab", "at least two"),
        ([[0, 2]], "ab", "outside the vocabulary"),
        ([[0, -1]], "ab", "outside the vocabulary"),
        ([[0, 1]], "aa", "twice"),
    ],
)
def test_unusable_input_is_named(histories, items, cause):
    with pytest.raises(ModelError, match=cause):
        train_sasrec(histories, items, SMALL)


@pytest.mark.parametrize("given", [{"width": 10, "heads": 4}, {"epoch": 3}, {"device": "tpu"}, {"epochs": 0}])
def test_bad_settings_are_refused(given):
    with pytest.raises(ValidationError):
        TrainSettings(**given)
