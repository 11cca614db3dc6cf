import json

import pytest
from typer.testing import CliRunner

from slatepace.backtest.experiment import compare_arms
from slatepace.cli.main import app
from slatepace.engine.models.scorer import Model
from slatepace.files.models import save_model
from slatepace.files.policy import read_policy, write_policy
from slatepace.schemas.inputs import Item, Request
from slatepace.schemas.model_card import ModelCard
from slatepace.streams.local.pipeline import Pipeline
from support.experiments import simulate
from support.scorers import random_sasrec


def run(*arguments):
    return CliRunner().invoke(app, ["experiment", *map(str, arguments)])


@pytest.fixture(scope="module")
def played():
    return simulate(0, lift=1.0)


@pytest.fixture
def policy(played, tmp_path):
    write_policy(tmp_path / "policy.toml", played[0])
    return "--policy", tmp_path / "policy.toml"


def test_from_files(played, policy, tmp_path):
    _, answers, events = played
    log, slates = tmp_path / "events.csv", tmp_path / "recommendations.jsonl"
    rows = [f"{e.user_id};{e.item_id};{e.type};1;{e.request_id};{e.dwell_ms or ''}" for e in events]
    log.write_text("\n".join(["who;item_id;type;timestamp;request_id;dwell_ms", "cut;short", *rows]))
    slates.write_text("\n".join(answer.model_dump_json() for answer in answers))
    arguments = log, "--recommendations", slates, *policy, "--column", "user_id=who"

    printed = json.loads(run(*arguments, "--json").stdout)
    assert printed["differences"] == compare_arms(*played).model_dump(mode="json")["differences"]
    text = run(*arguments).stdout
    assert "significant" in next(line for line in reversed(text.splitlines()) if "clicks per" in line)
    assert "new minus control" in text
    assert "events.csv, left out: 1" in text


def test_clicks_are_of_the_models_positive_types(played, policy, tmp_path):
    _, answers, events = played
    log, slates, model = (tmp_path / name for name in ("events.jsonl", "slates.jsonl", "model"))
    log.write_text("\n".join(event.model_dump_json() for event in events))
    slates.write_text(
        "\n".join(each.model_copy(update={"model_version": "1"}).model_dump_json() for each in answers)
    )
    save_model(model, Model(random_sasrec(), ModelCard(positive_types=["skip"])))

    def clicks(*more):
        printed = json.loads(run(log, "--recommendations", slates, *policy, "--json", *more).stdout)
        total = sum(arm["metrics"]["clicks per request"] * arm["requests"] for arm in printed["arms"])
        return round(total), any("default positive types" in note for note in printed["notes"])

    assert clicks("--model", model) == (sum(event.type == "skip" for event in events), False)
    assert clicks() == (sum(event.type == "click" for event in events), True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["events.csv"], "give both EVENTS and --recommendations"),
        (["events.csv", "--recommendations", "slates", "--since", "1h"], "for the topics"),
        (["--window", "soon"], "--window soon"),
    ],
)
def test_flags_that_do_not_fit_stop(policy, arguments, message):
    result = run(*arguments, *policy)
    assert result.exit_code == 2
    assert message in result.stderr


def test_the_manuals_policy_on_slates_that_the_agents_served(root, tmp_path):
    manual = (root / "docs/experiments.md").read_text()
    (path := tmp_path / "policy.toml").write_text(manual.split("```toml")[1].split("```")[0])
    policy = read_policy(path)
    items = [Item(item_id=n, tags=["indie"] * (n >= 9)) for n in range(20)]
    scored = [{"item_id": n, "score": -n} for n in range(20)]
    requests = [Request(request_id=n, user_id=n, timestamp=1, candidates=scored) for n in range(100)]
    outputs = Pipeline(policies=[policy], builds_fronts=False).feed([*items, *requests])
    answers = [output.recommendation for output in outputs]
    for catalogue, shares in ((items, [0.1, 0.3]), ([], [None, 0.3])):
        result = compare_arms(policy, answers, [], catalogue)
        assert [arm.metrics["indie share"] for arm in result.arms] == pytest.approx(shares)
    assert result.notes == ["rules whose share in some arm needs --items: 1"]
