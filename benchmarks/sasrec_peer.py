"""Our SASRec against RecTools' on the film and retail logs: NDCG@10 over all items, and training time.

    python benchmarks/sasrec_peer.py --data ../shared/data --cache build/sasrec-peer

Each user's last positive event is the test. Neither model sees it, and both stop on earlier events.
"""

import argparse
import hashlib
import json
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from slatepace.backtest.intervals import UserBootstrap, estimate
from slatepace.engine.models.training import TrainSettings, train_sasrec
from slatepace.files.log import open_log
from slatepace.files.mapping import load_mapping
from slatepace.schemas.fields import POSITIVE_TYPES
from timing import Row, table

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("SLATEPACE_TEST_DATA", ROOT.parent / "shared" / "data"))
PEER = "rectools[torch]==0.19.0"
PEER_SCRIPT = Path(__file__).with_name("rectools_sasrec.py")
LOGS = {"movielens": "movielens-small/ratings.csv", "retail": "online-retail/transactions.csv.gz"}
VALIDATED_USERS = 1000
SETTINGS = TrainSettings()


def read_histories(name, data):
    """Positive events of users with at least four, oldest first, and the vocabulary."""
    log = open_log([data / LOGS[name]], mapping=load_mapping(ROOT / "examples" / "mappings" / f"{name}.toml"))
    histories, places = defaultdict(list), {}
    for event in log.events():
        if event.user_id and event.type in POSITIVE_TYPES:
            histories[event.user_id].append(places.setdefault(event.item_id, len(places)))
    return [history for history in histories.values() if len(history) >= 4], list(places)


def gains(lists, targets):
    """NDCG@10 of each user's one target."""
    return np.array(
        [
            1 / np.log2(2 + top.index(item)) if item in top else 0
            for top, item in zip(lists, targets, strict=True)
        ]
    )


class Contest:
    """One log's split, and the peer's result on it."""

    def __init__(self, name, data=DATA, peer_python=None, cache=None, windows=False):
        whole, self.items = read_histories(name, data)
        self.name, self.repeats = name, name == "retail"
        self.histories, self.targets = [history[:-1] for history in whole], [history[-1] for history in whole]
        self.validated = np.random.default_rng(0).permutation(len(whole))[:VALIDATED_USERS].tolist()
        task = {
            "settings": SETTINGS.model_dump(),
            "histories": self.histories,
            "validated": self.validated,
            "repeats": self.repeats,
            "windows": windows,
            "threads": torch.get_num_threads(),
        }
        self.peer = self._run_peer(json.dumps(task), peer_python, cache)

    def _run_peer(self, task, peer_python, cache):
        with tempfile.TemporaryDirectory() as scratch:
            digest = hashlib.sha256((PEER + task).encode()).hexdigest()[:12]
            result = Path(cache or scratch) / f"{self.name}-{digest}.json"
            if not result.exists():
                result.parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, "task.json").write_text(task)
                own = [
                    "uv",
                    "run",
                    "--no-project",
                    "--isolated",
                    "--python",
                    "3.11",
                    "--with",
                    PEER,
                    "python",
                ]
                python = [peer_python] if peer_python else own
                subprocess.run([*python, PEER_SCRIPT, Path(scratch, "task.json"), result], check=True)
            return json.loads(result.read_text())

    def train(self, histories, settings):
        wall, cpu = time.perf_counter(), time.process_time()
        scorer = train_sasrec([np.array(history) for history in histories], self.items, settings)
        return scorer, {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}

    def top_ten(self, scorer, histories):
        scores = scorer.start([np.array(history) for history in histories], 0).score(None)
        if not self.repeats:
            for row, history in enumerate(histories):
                scores[row, history] = -np.inf
        return np.argsort(-scores)[:, :10].tolist()

    def compared(self, scorer):
        """Ours, the peer's and their paired difference, on the test events."""
        ours = gains(self.top_ten(scorer, self.histories), self.targets)
        peer = gains(self.peer["test"], self.targets)
        bootstrap = UserBootstrap([str(user) for user in range(len(ours))])
        return [estimate(bootstrap.ratio(values)) for values in (ours, peer, ours - peer)]

    def race(self):
        """Our shortest training, on the peer's training events, that reaches its validation NDCG@10."""
        histories = list(self.histories)
        targets = [histories[user][-1] for user in self.validated]
        for user in self.validated:
            histories[user] = histories[user][:-1]
        goal = gains(self.peer["validation"], targets).mean()
        for epochs in (1, 2, 4, SETTINGS.epochs):
            scorer, seconds = self.train(histories, SETTINGS.model_copy(update={"epochs": epochs}))
            lists = self.top_ten(scorer, [histories[user] for user in self.validated])
            if gains(lists, targets).mean() >= goal:
                break
        ours, peer, difference = self.compared(scorer)
        return Row(
            f"training SASRec on the {self.name} log to RecTools' NDCG@10",
            f"{times(seconds)}, NDCG@10 {ours.value:.3f}",
            f"RecTools to its best epoch: {times(self.peer['best'])}, NDCG@10 {peer.value:.3f}",
            # A model that tests worse than the peer has not finished the race.
            self.peer["best"]["cpu"] / seconds["cpu"] if difference.high >= 0 else 0.0,
            2,
        )


def times(seconds):
    return f"{seconds['cpu']:.0f} s of CPU ({seconds['wall']:.0f} s wall)"


def rows(quick=False, data=DATA, peer_python=None, cache=None):
    """The peer alone trains for minutes, so a quick run has no row."""
    return [] if quick else [Contest("retail", data, peer_python, cache).race()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of real logs")
    parser.add_argument("--log", choices=LOGS, action="append", help="both by default")
    parser.add_argument("--peer-python", help=f"a Python that has {PEER}; by default uv makes one")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peer's results between runs")
    parser.add_argument("--peer-windows", action="store_true", help="cut long histories up for the peer")
    options = parser.parse_args()
    for name in options.log or LOGS:
        contest = Contest(name, options.data, options.peer_python, options.cache, options.peer_windows)
        scorer, seconds = contest.train(contest.histories, SETTINGS)
        print(f"\n{name}: {len(contest.histories)} users, {len(contest.items)} items")
        for label, found in zip(("ours", "RecTools", "difference"), contest.compared(scorer), strict=True):
            print(f"  NDCG@10 {label}: {found.value:.4f} ({found.low:.4f} to {found.high:.4f})")
        print(f"  training to early stopping: ours {times(seconds)}, RecTools {times(contest.peer['whole'])}")
        if name == "retail":
            print(table([contest.race()]))


if __name__ == "__main__":
    main()
