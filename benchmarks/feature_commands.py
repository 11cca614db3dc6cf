"""The commands, each beside `replay` of the same files. Times are the CPU of a whole process."""

import itertools
import resource
import subprocess
from functools import cache
from pathlib import Path

import tomli_w

from feature_interfaces import requests_of
from feature_list import ARMS, FEATURES
from feature_shop import SIZES
from support.api import SLATEPACE
from support.workload import write_lines

INDIE = Path(__file__).parents[1] / "examples" / "policies" / "indie.toml"
# A simulated audience's visits, users and items, and how many of the shop's items `check` reads.
LOGS = {"small": (200, 40, 400, 2000), "large": (1000, 200, 2000, 50_000)}
REQUESTS_EACH = 15


@cache
def seconds_of(*arguments):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([SLATEPACE, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _policy_file(path, policy):
    path.write_text(tomli_w.dumps(policy))
    return path


def _on_a_log(shop, folder, visits, users, items):
    sizes = "--visits", visits, "--users", users, "--items", items
    seconds_of("simulate", "--out", folder, "--seed", shop.seed, *sizes)
    log = folder / "events.jsonl", "--items", folder / "items.jsonl"
    requests, model = ("--requests", folder / "requests.jsonl"), folder / "model.safetensors"
    halves = [{"name": arm["name"], "share": arm["share"]} for arm in ARMS]
    arms = "--policy", _policy_file(folder / "arms.toml", {"experiment": "halves", "arm": halves})
    replay = "replay", *log, *requests, *arms, "--out", folder / "out"
    yield "explain", ("explain", "request-1", "--from", folder / "out"), replay
    answers = "--recommendations", folder / "out" / "recommendations.jsonl"
    yield "experiment", ("experiment", *log, *answers, *arms), replay
    yield "train", ("train", *log, "--out", model), replay
    yield "backtest", ("backtest", *log, *requests, "--policy", INDIE, "--out", folder / "report"), replay


def _on_the_shop(shop, folder, size, items):
    """Every feature that a log can hold has a surface, and some requests of the size."""
    features = [each for each in FEATURES.values() if not (each.model or each.updates)]
    named = {f"surface-{number:02}": each for number, each in enumerate(features)}
    policies = [_policy_file(folder / f"{name}.toml", {"name": name} | named[name].policy) for name in named]
    catalogue = "--items", write_lines(folder / "shop.jsonl", shop.items[:items])
    replay = "replay", write_lines(folder / "seen.jsonl", shop.events), *catalogue, "--out", folder / "shop"
    yield "check, of every feature's policy", ("check", *policies, *catalogue), replay

    def some(feature, surface, slates=1):
        requests = requests_of(feature, size, shop.lists(size, feature.fields), surface)
        return itertools.islice(requests, REQUESTS_EACH * slates)

    plain = [request for each in features for request in some(each.plain, "default", each.slates)]
    mixed = [request for name, each in named.items() for request in some(each, name)]
    flags = [part for path in policies for part in ("--policy", path)]
    yield (
        "replay, of every feature's requests",
        (*replay, *flags, "--requests", write_lines(folder / "mixed.jsonl", mixed)),
        (*replay, "--requests", write_lines(folder / "plain.jsonl", plain)),
    )


def time_commands(shop, size, is_wanted):
    """Each command's name, its seconds and those of the replay."""
    *audience, items = LOGS[size]
    (folder := shop.folder / size).mkdir()
    requests = SIZES["small" if size == "small" else "catalogue"]
    pairs = itertools.chain(_on_a_log(shop, folder, *audience), _on_the_shop(shop, folder, requests, items))
    for name, command, replay in pairs:
        if is_wanted(name):
            # The replay goes first, since some commands read what it writes.
            yield name, *reversed([seconds_of(*replay), seconds_of(*command)])
