import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from slatepace.engine.models import cpu_session, sasrec
from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.scorer import Retriever
from slatepace.schemas.errors import ModelError
from support.scorers import SMALL, names, on_torch, random_sasrec


@pytest.mark.parametrize("serving", ["tabulated", "untabulated", "torch"])
@pytest.mark.parametrize(
    "size",
    [
        {},
        {"blocks": 1, "heads": 1, "max_history": 1},
        {"blocks": 1, "heads": 16},
        {"width": 64, "max_history": 23},
        {"width": 88, "heads": 4, "max_history": 34},
        {"blocks": 3, "heads": 3, "width": 15, "max_history": 50},
    ],
    ids=str,
)
def test_cached_scores_equal_a_plain_pass(size, serving, monkeypatch):
    if serving == "untabulated":
        monkeypatch.setattr(cpu_session, "TABULATE_UP_TO", 0)
    scorer, rng = random_sasrec(**size), np.random.default_rng(1)
    scorer = on_torch(scorer) if serving == "torch" else scorer
    network, length = scorer.network(), scorer.settings.max_history
    histories = [rng.integers(40, size=count) for count in (0, 1, 2, length - 1, length, length + 1, 300)]
    rows = [[network.opening, *history][-length:] for history in histories]
    session = scorer.start(histories, 12)
    for _ in range(12):
        with torch.no_grad():
            plain = [
                network.logits(network(torch.tensor([row]))[0, -1], last=torch.tensor(row[-1])).numpy()
                for row in rows
            ]
        assert_allclose(session.score(None), plain, atol=2e-4)
        chosen = np.where(rng.random(len(rows)) < 0.3, -1, rng.integers(40, size=len(rows)))
        session.advance(chosen)
        rows = [[*row, item] if item >= 0 else row for row, item in zip(rows, chosen, strict=True)]


@pytest.mark.parametrize("items", [63, 64, 65, 128, 215])
@pytest.mark.parametrize("rows", [1, 4, 7])
def test_every_item_is_scored_as_if_it_were_listed(items, rows):
    histories = [np.array([3, items - 1 - row]) for row in range(rows)]
    session = random_sasrec(items).start(histories, 1)
    assert_allclose(session.score(None), session.score(np.tile(np.arange(items), (rows, 1))), atol=1e-5)


def test_a_state_depends_on_no_later_token_and_no_earlier_history():
    network = random_sasrec().network()
    with torch.no_grad():
        states = network(torch.tensor([[1, 2, 40, 3, 4, 5], [7, 8, 40, 3, 4, 9]]))
    assert_allclose(states[0, 2:5], states[1, 2:5], atol=1e-5)
    assert not np.allclose(states[0, 5], states[1, 5], atol=1e-2)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda scorer, session: scorer.start([np.array([41])], 0),
        lambda scorer, session: scorer.start([np.array([-1])], 0),
        lambda scorer, session: session.score(np.array([[40]])),
        lambda scorer, session: session.score(np.array([[1], [2]])),
        lambda scorer, session: session.advance(np.array([40])),
        lambda scorer, session: session.advance(np.array([1, 2])),
        lambda scorer, session: [session.advance(np.array([1])) for _ in range(2)],
    ],
)
def test_compiled_code_never_leaves_its_arrays(misuse):
    scorer = random_sasrec()
    with pytest.raises(IndexError):
        misuse(scorer, scorer.start([np.arange(20)], 1))


def test_the_version_follows_the_content():
    scorer = random_sasrec()
    others = [
        SasrecScorer(scorer.items[::-1], scorer.weights, SMALL),
        SasrecScorer(scorer.items, scorer.weights._replace(gain=scorer.weights.gain * 2), SMALL),
        random_sasrec(heads=4),
        random_sasrec(max_history=9),
    ]
    assert scorer.version == random_sasrec(epochs=1).version
    assert len({scorer.version, *(other.version for other in others)}) == 5


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "cuda:x"])
def test_a_missing_device_is_a_plain_error(device):
    with pytest.raises(ModelError, match=device):
        SasrecScorer(names(40), random_sasrec().weights, SMALL, device)


@pytest.mark.parametrize("serve", [lambda scorer: scorer, on_torch], ids=["numba", "torch"])
def test_retrieval_finds_most_of_the_full_scans_best(serve, monkeypatch):
    assert not isinstance(random_sasrec().start([], 0), Retriever)
    monkeypatch.setattr(sasrec, "RETRIEVE_ABOVE", 1000)
    histories = [np.array([item]) for item in range(20)]
    session, again = (serve(random_sasrec(20_000, width=8)).start(histories, 1) for _ in range(2))
    assert isinstance(session, Retriever)
    for each in (session, again):
        each.advance(np.arange(20, 40))
    found = [session.retrieve(row, 100) for row in range(20)]
    best = np.argsort(-session.score(None))[:, :10]
    assert np.mean([np.isin(top, items) for top, items in zip(best, found, strict=True)]) > 0.9
    assert {len(set(items)) for items in found} == {100}
    assert_array_equal(found[3], again.retrieve(3, 100))
    assert_array_equal(np.sort(session.retrieve(0, 10**6)), np.arange(20_000))
