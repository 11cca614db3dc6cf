import json
import random
import re

import pytest
from typer.testing import CliRunner

from slatepace.cli.main import app
from slatepace.files.log import Log
from slatepace.files.policy import write_policy
from slatepace.schemas.inputs import Item, Request
from slatepace.schemas.policy import Policy
from slatepace.streams.local.pipeline import Pipeline
from slatepace.streams.local.replay import write_replay
from support.serving import NOW

ITEMS = [Item(item_id=n, tags=[f"t{n % 5}"]) for n in range(40)]
POLICY = Policy(
    relevance_budget=0,
    quota=[
        {"name": "one", "match": {"tags": "t1"}, "min_count": 2, "when": {"n": 0}},
        {"name": "few", "match": {"tags": ["t2", "t3"]}, "max_count": 1, "when": {"n": 1}},
        {"name": "idle", "match": {"tags": "t1"}, "min_count": 1, "when": {"n": 9}},
    ],
    boost=[{"name": "up", "match": {"tags": "t4"}, "lift": 0.9, "when": {"n": 2}}],
    campaign=[
        {
            "name": "spring",
            "match": {"tags": "t4"},
            "slots": 9,
            "starts_at": NOW,
            "ends_at": NOW + 200,
            "when": {"n": 3},
        }
    ],
    exclude=[{"name": "out", "match": {"tags": "t0"}}],
)


def run(*arguments):
    return CliRunner().invoke(app, ["status", *map(str, arguments)])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A replay's folder, and each request's candidates and answer. One conditional rule applies to each."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("out")
    lists = [rng.sample(range(40), 12) for _ in range(120)]
    requests = [
        Request(
            request_id=n,
            user_id=None,
            timestamp=NOW + n,
            k=4,
            context={"n": n % 4},
            candidates=[{"item_id": item, "score": rng.random()} for item in items],
        )
        for n, items in enumerate(lists)
    ]
    write_replay(Log.of(requests, ITEMS), Pipeline(policies=[POLICY]), folder)
    answers = map(json.loads, (folder / "recommendations.jsonl").read_text().splitlines())
    return folder, list(zip(lists, answers, strict=True))


def test_each_figure_matches_a_count_of_the_slates(served):
    folder, pairs = served
    rules = {each["rule"]: each for each in json.loads(run("--from", folder, "--json").stdout)["rules"]}
    assert {name: each["slates"] for name, each in rules.items()} == {"out": 120} | dict.fromkeys(
        ("one", "few", "up", "spring"), 30
    )
    assert rules["out"]["removed"] == sum(item % 5 == 0 for items, _ in pairs for item in items) / 120
    assert (
        rules["one"]["met"]
        == sum(sum(item % 5 == 1 for item in items) >= 2 for items, _ in pairs[::4]) / 30
        < 1
    )
    assert (
        rules["up"]["boosted"]
        == sum(int(i["item_id"]) % 5 == 4 for _, a in pairs[2::4] for i in a["items"]) / 30
    )
    for first, name in enumerate(("one", "few", "up")):
        lost = sum(1 - answer["objectives"]["relevance"] for _, answer in pairs[first::4]) / 30
        assert rules[name]["relevance_cost"] == pytest.approx(lost, rel=0.05)
        assert lost > 0.01


def test_with_the_policy_idle_rules_are_listed_too(served, tmp_path):
    write_policy(path := tmp_path / "policy.toml", POLICY)
    text = run("--from", served[0], "--policy", path, "--since", int(NOW + 60)).stdout
    assert re.search(r"idle +quota +0 +- +-", text)
    assert re.search(r"spring +campaign +15 .* \d+ delivered, \d+ planned", text)


def test_a_folder_without_slates_is_refused(tmp_path):
    assert "holds no recommendations" in run("--from", tmp_path).stderr
