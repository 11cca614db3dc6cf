"""Times every feature through each interface that has it, beside a plain request of the same size.

A plain request has an empty policy and no model, and its user has 60 events. A feature and its plain request
take turns, and each figure is the mean CPU time of the process that answers. No fronts are built, since one
side would have its front before the other.
"""

import argparse
import itertools
import math
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

os.environ |= {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
os.environ |= {"SLATEPACE_WAIT_FOR_COMPILER": "1", "POLARS_MAX_THREADS": "1"}

from feature_commands import LOGS, time_commands
from feature_interfaces import INTERFACES, SURFACE, brokers, requests_of
from feature_list import FEATURES, Feature
from feature_shop import SIZES, Shop

COMMANDS, LIMIT = "commands", 3
# A dear feature gets this share of a turn's requests.
DEAR_SHARE = 1 / 16
# A rule over traffic samples every request until it is this old, and then half of them at most.
SETTLING_REQUESTS = 400
# On the catalogue it gets this many times the turns, so that one solve does not outweigh its requests.
PACED_TURNS = 4


class Side:
    """One side of a comparison: requests for an interface, and the mean seconds of each turn's."""

    def __init__(self, interface, shop, feature, size, surface):
        self._interface, self._feature = interface, feature
        self._requests = requests_of(feature, size, shop.lists(size, feature.fields), surface)
        self._count = math.ceil(interface.TURN[size.listed] * (DEAR_SHARE if feature.is_dear else 1))
        self.turns, self.has_shown = [], False

    def run(self, count):
        requests = list(itertools.islice(self._requests, count))
        seconds, answers = self._interface.run(requests, self._feature.updates)
        self.has_shown |= answers is None or any(map(self._feature.shows, answers))
        return seconds / count

    def take_turn(self):
        self.turns.append(self.run(self._count))


def time_features(kind, shop, features, sizes, turns):
    """Each feature's name, and for each size its seconds and a plain request's."""
    with kind.serving(shop, None) as without_model:
        for size, plain in itertools.product(sizes, (Feature(), Feature(fields=()))):
            if kind.has(plain, size):
                Side(without_model, shop, plain, size, "default").take_turn()
        for name, feature in features.items():
            if not (own_sizes := [size for size in sizes if kind.has(feature, size)]):
                continue
            with ExitStack() as stack:
                interface, times = without_model, {}
                if feature.model:
                    interface = stack.enter_context(kind.serving(shop, getattr(shop, feature.model)))
                interface.put_policy({"name": SURFACE} | feature.policy)
                if feature.is_paced:
                    Side(interface, shop, feature, SIZES["small"], SURFACE).run(SETTLING_REQUESTS)
                for size in own_sizes:
                    plain = Side(without_model, shop, feature.plain, size, "default")
                    ours = Side(interface, shop, feature, size, SURFACE)
                    # The first request compiles the policy's rules.
                    ours.run(1)
                    more = PACED_TURNS if feature.is_paced and not size.listed else 1
                    for side in (plain, ours) * turns * more:
                        side.take_turn()
                    assert ours.has_shown, f"no answer showed {name}, on {size}"
                    times[size] = fmean(ours.turns), fmean(plain.turns) * feature.slates
                yield name, times


def ratio_text(ratio):
    text = f"{ratio:.1f}×" if ratio < 20 else f"{ratio:,.0f}×"
    return f"**{text}**" if ratio > LIMIT else text


def print_head(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def cell(taken, usual, scale):
    return f"{taken * scale:.3g} / {usual * scale:.3g} = {ratio_text(taken / usual)}"


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--seed", type=int, default=0)
    flags.add_argument(
        "--interface", nargs="+", choices=[*INTERFACES, COMMANDS], default=[*INTERFACES, COMMANDS]
    )
    flags.add_argument("--size", nargs="+", choices=SIZES, default=list(SIZES))
    flags.add_argument("--feature", nargs="+", default=[""], help="parts of features' or commands' names")
    flags.add_argument("--turns", type=int, default=2, help="for each feature and size; more are steadier")
    flags = flags.parse_args()

    def is_wanted(name):
        return any(part in name for part in flags.feature)

    features = {name: feature for name, feature in FEATURES.items() if is_wanted(name)}
    sizes, worst = [SIZES[name] for name in flags.size], {}
    with tempfile.TemporaryDirectory() as folder, brokers:
        shop = Shop(flags.seed, Path(folder))
        for name in filter(INTERFACES.__contains__, flags.interface):
            print_head(f"{name}: ms / plain ms", *(f"{size}, k = {size.k}" for size in sizes))
            worst[name] = {}
            for feature, times in time_features(INTERFACES[name], shop, features, sizes, flags.turns):
                print_row(feature, *(cell(*times[size], 1000) if size in times else "" for size in sizes))
                worst[name][feature] = max(taken / usual for taken, usual in times.values())
        if len(worst) > 1:
            print_head("the worst of the sizes", *worst)
            for name in features:
                print_row(name, *(ratio_text(own[name]) if name in own else "" for own in worst.values()))
        brokers.close()
        if COMMANDS in flags.interface:
            logs = [size for size in flags.size if size in LOGS]
            print_head("command: s / replay's s", *logs)
            for row in zip(*(time_commands(shop, size, is_wanted) for size in logs), strict=True):
                print_row(row[0][0], *(cell(taken, usual, 1) for _, taken, usual in row))


if __name__ == "__main__":
    main()
