"""`demo`, `train`, `replay`, `backtest` and `schemas`, as a user runs them."""

import csv
import json
import re
import subprocess
import sys

import jsonschema
import pytest
from typer.testing import CliRunner

from slatepace.cli.main import app

DOCUMENTARIES = '[[quota]]\nname = "docs"\nmatch = { categories = "Documentary" }\nmin_share = 0.3\n'


def run(*arguments, status=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def audience(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audience")
    run("simulate", "--out", folder, "--visits", 400, "--users", 60, "--items", 100)
    return folder


def test_the_demo_shows_a_quota_taking_hold():
    output = run("demo")
    before, after = map(int, re.findall(r"(\d+)% of the items served were indie", output))
    assert before < 20 < 30 <= after
    assert "3 of 3" in output


def test_help_imports_nothing_heavy():
    heavy = "{'torch', 'faust', 'numba', 'numpy', 'polars', 'kafka'} & set(sys.modules)"
    code = "import sys; from slatepace.cli.main import app; "
    code += f"app(['--help'], standalone_mode=False); print({heavy})"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "backtest" in output
    assert output.endswith("set()\n")


def test_a_real_log_from_training_to_slates_that_meet_a_quota(data, root, tmp_path):
    films, mapping = data / "movielens-small", root / "examples" / "mappings" / "movielens.toml"
    log = [films / "ratings.csv", "--items", films / "movies.csv", "--mapping", mapping]
    assert 'consumed = "never"' in run(
        "train", *log, "--out", tmp_path / "model", "--epochs", 1, "--until", "2001-01-01"
    )
    (tmp_path / "policy.toml").write_text(DOCUMENTARIES)
    (tmp_path / "requests.csv").write_text(
        "request_id,user_id\n" + "".join(f"r{n},{n}\n" for n in range(1, 41))
    )
    serving = [
        "--model",
        tmp_path / "model",
        "--policy",
        tmp_path / "policy.toml",
        "--requests",
        tmp_path / "requests.csv",
    ]
    output = run("replay", *log, *serving, "--out", tmp_path / "out")
    with (films / "movies.csv").open(encoding="utf-8") as movies, (films / "ratings.csv").open() as ratings:
        documentaries = {row["movieId"] for row in csv.DictReader(movies) if "Documentary" in row["genres"]}
        liked = {
            (row["userId"], row["movieId"]) for row in csv.DictReader(ratings) if float(row["rating"]) > 2
        }
    assert f"Rule 'docs' matches {len(documentaries)} items" in output
    slates = lines(tmp_path / "out" / "recommendations.jsonl")
    assert (len(slates), len(lines(tmp_path / "out" / "pacing.jsonl"))) == (40, 400)
    for slate in slates:
        assert sum(item["item_id"] in documentaries for item in slate["items"]) >= 3
        assert not any((slate["user_id"], item["item_id"]) in liked for item in slate["items"])


def test_replay_keeps_bad_lines_and_its_messages_fit_the_exported_schemas(audience, root, tmp_path):
    events = tmp_path / "events.jsonl"
    events.write_text(
        '{"user_id": 1, "item_id": 2, "type": "nod", "timestamp": 3}\n'
        '{"user_id": 1, "item_id": 2, "type": "click", "timestamp": "2999-01-01"}\n'
        + (audience / "events.jsonl").read_text()
    )
    inputs = ["--items", audience / "items.jsonl", "--requests", audience / "requests.jsonl"]
    output = run(
        "replay",
        events,
        *inputs,
        "--policy",
        root / "examples" / "policies" / "indie.toml",
        "--out",
        tmp_path,
    )
    assert "400 recommendations" in output
    assert "events.jsonl, line 1: type" in output
    assert re.search("events.jsonl, line 2: timestamp: .* in the future", output)
    run("schemas", "--out", tmp_path)
    topics = dict.fromkeys(["events", "items", "requests"], audience)
    for topic, folder in (
        topics | dict.fromkeys(["recommendations", "pacing", "fronts", "dead-letters"], tmp_path)
    ).items():
        schema = json.loads((tmp_path / f"{topic}.schema.json").read_text())
        jsonschema.validate(lines(folder / f"{topic}.jsonl")[-1], schema)


def test_a_backtest_of_a_spreadsheets_files_equals_that_of_clean_ones(audience, root, tmp_path):
    def save(name, columns, folder, messy):
        rows = [
            [re.sub(r"^\w+-(\d+)$", r"\1" + ".0" * messy, str(row.get(c, ""))) for c in columns]
            for row in lines(audience / f"{name}.jsonl")
        ]
        with (folder / f"{name}.csv").open(
            "w", newline="", encoding="utf-8-sig" if messy else "utf-8"
        ) as file:
            writer = csv.writer(file, delimiter=";" if messy else ",")
            writer.writerow([column.upper() for column in columns] if messy else columns)
            writer.writerows(
                [[cell.strip("[']") for cell in row] for row in rows] + [[""] * len(columns)] * 2 * messy
            )

    found = []
    for messy in (False, True):
        (folder := tmp_path / str(messy)).mkdir()
        save("events", ["user_id", "item_id", "type", "timestamp"], folder, messy)
        save("items", ["item_id", "title", "tags", "author"], folder, messy)
        policy = root / "examples" / "policies" / "indie.toml"
        run(
            "backtest",
            folder / "events.csv",
            "--items",
            folder / "items.csv",
            "--policy",
            policy,
            "--out",
            folder,
        )
        found.append(json.loads((folder / "results.json").read_text()))
    assert found[0] == found[1]
    assert found[0]["prices"][0]["share_after"] >= 0.3


def test_a_log_with_propensities_and_no_users_gets_off_policy_estimates(data, root, tmp_path):
    log, mapping = (
        data / "open-bandit" / "random-men.csv.gz",
        root / "examples" / "mappings" / "open-bandit.toml",
    )
    assert "popularity alone" in run("backtest", log, "--mapping", mapping, "--split", 0.9, "--out", tmp_path)
    found = json.loads((tmp_path / "results.json").read_text())["off_policy"]["the policy"]
    # A random policy over 34 items agrees with any fixed one about once in 34.
    assert found["effective_size"] == pytest.approx(found["exposures"] / 34, rel=0.4)
    assert "Too little data" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--window", "soon"], "window: should be a length of time"),
        (["--k", 0], "k: Input should be greater"),
        (["--split", "2030-01-01"], "no request, session or logged propensity after the split"),
        (["--methods"], "curves need a quota"),
        (["--model", "missing.safetensors"], "missing.safetensors"),
        (["--broker", "127.0.0.1:1"], "either EVENTS, or --broker"),
    ],
)
def test_a_bad_flag_is_named(audience, tmp_path, flags, message):
    assert message in run("backtest", audience / "events.jsonl", "--out", tmp_path, *flags, status=2)
