"""Recall and speed of retrieval against the full scan, in a simulated catalogue of a million items.

    python benchmarks/retrieval.py

A SASRec is trained on MovieLens, and its real users make the queries. The million embeddings are simulated
from its 8,298: each is a real one mixed with Gaussian noise of the same mean and covariance. With all noise
the catalogue has no clusters at all, which is the hardest case for an inverted file.
"""

import time

import numpy as np

from sasrec_peer import DATA, read_histories
from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.training import TrainSettings, train_sasrec
from timing import Row, best_seconds, table

POOL = 4000
USERS = 100


def grown(scorer, item_count, noise_share):
    rng = np.random.default_rng(0)
    real = np.column_stack((scorer.weights.embeddings[:-1], scorer.weights.item_biases))
    mean, added = real.mean(axis=0), item_count - len(real)
    spread = np.linalg.cholesky(np.cov(real.T)).T.astype(np.float32)
    points = rng.standard_normal((added, real.shape[1]), np.float32) @ spread * noise_share**0.5
    points += mean + (real - mean)[rng.integers(len(real), size=added)] * (1 - noise_share) ** 0.5
    weights = scorer.weights._replace(
        embeddings=np.concatenate((real[:, :-1], points[:, :-1], scorer.weights.embeddings[-1:])),
        item_biases=np.concatenate((real[:, -1], points[:, -1])),
    )
    return SasrecScorer([str(item) for item in range(item_count)], weights, scorer.settings)


def measure(scorer, histories, label):
    began = time.process_time()
    sessions = [scorer.start([history], 0) for history in histories]
    building = time.process_time() - began
    found = []
    for session in sessions:
        scores = session.score(None)[0]
        best = np.argpartition(-scores, 100)[:100]
        found.append(np.isin(best[np.argsort(-scores[best])], session.retrieve(0, POOL)))
    found, timed = np.array(found), sessions[:10]
    ours, scan = best_seconds(
        lambda: [session.retrieve(0, POOL) for session in timed],
        lambda: [np.argpartition(-session.score(None)[0], POOL) for session in timed],
    )
    return Row(
        f"retrieve {POOL:,} of {len(scorer.items):,} simulated items, {label}",
        f"{ours / len(timed) * 1e3:.1f} ms; recall {found[:, :10].mean():.1%} of the top 10 and "
        f"{found.mean():.1%} of the top 100; index built in {building:.0f} s",
        f"full scan, {scan / len(timed) * 1e3:.1f} ms",
        scan / ours,
        1,
    )


def rows(quick=False, data=DATA):
    histories, items = read_histories("movielens", data)
    histories = [np.array(history) for history in histories]
    scorer = train_sasrec(histories, items, TrainSettings(epochs=2) if quick else TrainSettings())
    return [
        measure(grown(scorer, 250_000 if quick else 1_000_000, share), histories[:USERS], label)
        for share, label in ((0.25, "a quarter noise"), (1.0, "all noise"))
    ]


if __name__ == "__main__":
    print(table(rows()))
