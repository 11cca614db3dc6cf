"""Writes a backtest's findings as one page that needs nothing else."""

from datetime import UTC, datetime
from pathlib import Path

import jinja2

from slatepace.backtest import charts
from slatepace.backtest.intervals import Estimate
from slatepace.backtest.results import Results
from slatepace.backtest.study import Findings
from slatepace.files.policy import write_policy

TUNED_POLICY = "tuned-policy.toml"


def _interval(found: Estimate | None, form: str = "+.1%") -> str:
    if not found:
        return "–"
    value, low, high = (format(number, form).replace("-", "−") for number in found)
    return f"{value} ({low} to {high})"


def _value(found: Estimate | float | None, form: str = ".1%") -> str:
    number = found.value if isinstance(found, Estimate) else found
    return format(number, form).replace("-", "−") if isinstance(number, int | float) else "–"


def render(results: Results) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters |= {"interval": _interval, "value": _value}
    date = datetime.fromtimestamp(results.split, UTC).strftime("%Y-%m-%d %H:%M UTC")
    return environment.get_template("report.html").render(r=results, charts=charts, split_date=date)


def write_findings(findings: Findings, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(findings.results.model_dump_json(indent=1) + "\n", encoding="utf-8")
    (folder / "report.html").write_text(render(findings.results), encoding="utf-8")
    write_policy(folder / TUNED_POLICY, findings.tuned_policy)
