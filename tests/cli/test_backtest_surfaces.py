import json

import pytest
from typer.testing import CliRunner

from slatepace.cli.main import app

QUOTA = 'relevance_budget = 0\n[[quota]]\nname = "{0}"\nmatch = {{ tags = "{0}" }}\nmin_count = 1\n'


@pytest.fixture
def backtest(tmp_path):
    """Of 12 requests after the split, 4 are for the surface `kids`."""
    scored = [{"item_id": item, "score": -rank} for rank, item in enumerate("abcd")]
    asked = {"user_id": "u", "k": 2, "candidates": scored}
    for name, lines in {
        "items": [{"item_id": item, "tags": [item]} for item in "abcd"],
        "events": [{"user_id": "u", "item_id": "a", "type": "skip", "timestamp": t} for t in (1, 2, 1e6)],
        "requests": [
            asked | {"request_id": n, "timestamp": 9000 + n, "surface": "home" if n % 3 else "Kids"}
            for n in range(12)
        ],
    }.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for name, tag in (("default", "c"), ("kids", "d"), ("email", "d")):
        (tmp_path / f"{name}.toml").write_text(f'name = "{name}"\n' + QUOTA.format(tag))

    def run(*surfaces):
        arguments = ["backtest", tmp_path / "events.jsonl", "--split", 100, "--out", tmp_path]
        arguments += [f"--{name}={tmp_path / name}.jsonl" for name in ("items", "requests")]
        arguments += [f"--policy={tmp_path / name}.toml" for name in surfaces]
        result = CliRunner().invoke(app, list(map(str, arguments)))
        run.stderr = result.stderr
        return result.stderr if result.exit_code else json.loads((tmp_path / "results.json").read_text())

    return run


def test_a_surfaces_policy_is_judged_on_its_own_requests(backtest):
    results = backtest("kids")
    assert (results["requests"], results["notes"]) == (4, ["Requests left out: 8 for 'home'."])


def test_each_of_two_policies_gets_its_own_requests(backtest):
    costs = {each["rule"]: each["changes"][0]["requests"] for each in backtest("default", "kids")["prices"]}
    assert costs == {"c": 8, "kids/d": 4}


def test_a_surface_with_no_request_is_refused(backtest):
    assert "for the surface 'email'; there are 8 for 'home', 4 for 'Kids'" in backtest("email")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(backtest, monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich.console.Console.is_terminal", is_terminal)
    backtest("default")
    stages = "Reading the log", "Training", "Replaying events", "Serving requests"
    assert [stage in backtest.stderr for stage in stages] == [is_terminal] * len(stages)
