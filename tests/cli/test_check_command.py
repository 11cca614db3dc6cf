import json

import pytest
from typer.testing import CliRunner

from slatepace.cli.main import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize(
    ("match", "flags", "status", "said"),
    [
        ('tags = "adult"', [], 0, "No fault was found"),
        ('tags = "Adult"', [], 0, "warning: exclusion 'x\\x1b' misses 1 with tags spelt 'adult'"),
        ('tags = "Adult"', ["--strict"], 1, "the nearest values are 'adult'"),
        ('tag = "adult"', [], 1, "no item has a field 'tag'; the nearest are 'tags'"),
    ],
)
def test_check_on_a_catalogue_file(tmp_path, match, flags, status, said):
    (items := tmp_path / "items.csv").write_text("item_id,tags\na,adult\nb,kids\n")
    (policy := tmp_path / "policy.toml").write_text(f'[[exclude]]\nname = "x\\u001b"\nmatch = {{ {match} }}')
    result = run("check", policy, "--items", items, *flags)
    assert (result.exit_code, said in result.stdout, "\x1b" in result.stdout) == (status, True, False)
    printed = json.loads(run("check", policy, "--items", items, "--json").stdout)
    assert printed["rules"][0]["items"] == (match == 'tags = "adult"')


@pytest.mark.parametrize(
    "line",
    [
        "train events.csv --out model --policy a.toml --policy b.toml",
        "replay events.csv --out out --items a.csv --items=b.csv",
        "backtest events.csv --out out --requests a.jsonl --requests b.jsonl",
        "experiment events.csv --policy p.toml --recommendations a --recommendations b",
    ],
)
def test_a_flag_that_takes_one_value_refuses_a_second(line):
    result = run(*line.split())
    assert (result.exit_code, "takes one value, and was given 2" in result.stderr) == (2, True)
