"""The default policy against the released version's relevance-only slates, and against tuned peers.

Run `released_slates.py` first, with the same flags. The peers are in the dependency group `benchmarks`.
"""

import json
import pickle
from collections import defaultdict
from functools import cache, partial

import numpy as np

from accuracy_run import Run
from methods import interval, markdown
from peers.rankers import Diversifier, Ease, LambdaMart
from real_logs import parser, read
from slatepace.backtest.intervals import UserBootstrap, estimate

RELEASED, OURS = "c3f923c, relevance only", "the default policy"
NDCG, ANY_TAKEN, DIVERSITY, NOVELTY = range(4)


def ndcg(measures):
    return measures[:, NDCG].sum() / measures[:, ANY_TAKEN].sum()


def tuned_peers(run):
    """For each peer, what makes its slates in a run, with the setting that did best in this one."""
    peers, kinds = {}, {"LambdaMART": LambdaMart, "EASE": Ease}
    if run.has_labels:
        kinds |= {name: partial(Diversifier, strategy=name.lower()) for name in ("MMR", "DPP")}
    for name, kind in kinds.items():
        peer = kind(run)
        setting = max(peer.settings, key=lambda each, peer=peer: ndcg(run.measures(peer.slates(each))))
        peers[f"{name} {setting}"] = lambda run, kind=kind, setting=setting: kind(run).slates(setting)
    return peers


def lines_of(measured, users):
    """Requests of all seeds are pooled, and a user's are drawn together."""
    bootstrap, measured = UserBootstrap(users), {name: np.vstack(each) for name, each in measured.items()}
    for name, own in measured.items():
        gains = [
            estimate(bootstrap.ratio(own[:, NDCG] - measured[base][:, NDCG], measured[base][:, NDCG]))
            for base in (RELEASED, OURS)
        ]
        shown = [interval(gain if gain and gain.low < gain.high else None) for gain in gains]
        yield [
            name,
            f"{ndcg(own):.4f}",
            *shown,
            *(f"{own[:, part].mean():.3f}" for part in (DIVERSITY, NOVELTY)),
        ]


def kept_run(name, log, flags, seed, validation):
    """A run, kept in --out."""
    path = flags.out / f"{name}-{'validation' if validation else 'test'}-{seed}.pickle"
    if not path.exists():
        path.write_bytes(pickle.dumps(Run(name, log(), seed, flags.requests, validation)))
    return pickle.loads(path.read_bytes())


def main():
    flags = parser(__doc__)
    flags.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags = flags.parse_args()
    for name in flags.logs:
        run_of = partial(kept_run, name, cache(partial(read, name, flags)), flags)
        peers, users = tuned_peers(run_of(flags.seeds[0], True)), []
        measured, promises = defaultdict(list), defaultdict(list)
        for seed in flags.seeds:
            run = run_of(seed, flags.validation)
            path = flags.out / f"{name}-until-{run.split:.0f}-seed-{seed}-released.json"
            released = json.loads(path.read_text())
            slates = {RELEASED: [released[visit.request.request_id] for visit in run.visits], OURS: run.ours}
            slates["the same with no objectives"] = run.unpriced
            for label, own in (slates | {label: peer(run) for label, peer in peers.items()}).items():
                measured[label].append(run.measures(own))
            users += [visit.request.user_id for visit in run.visits]
            for promise in run.steadiness.promises:
                promises[promise.objective].append((promise.served, promise.promised, promise.slates))
        head = [name, "NDCG", "against c3f923c", "against the default policy", "diversity", "novelty"]
        print(markdown(head, lines_of(measured, users)))
        for objective, each in promises.items():
            *lifts, slates = np.transpose(each)
            served, promised = np.average(lifts, axis=1, weights=slates)
            share = slates.sum() / len(users)
            print(f"{objective}: {served:+.4f} served of {promised:+.4f} promised, in {share:.0%} of slates")
        print(flush=True)


if __name__ == "__main__":
    main()
