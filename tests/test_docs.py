"""The manual's examples work, and its references are whole."""

import doctest
import importlib
import re
import tomllib
from pathlib import Path

import pytest

from slatepace.schemas import learning, rules
from slatepace.schemas.export import TOPIC_MODELS
from slatepace.schemas.policy import Policy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = ("schemas", "engine", "state", "ranking", "agents", "files", "streams", "web", "backtest", "cli")
WITH_EXAMPLES = [
    path for name in PACKAGES for path in sorted((ROOT / name).rglob("*.py")) if ">>> " in path.read_text()
]


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_example_policies_are_valid():
    examples = blocks(
        "".join(map(page, ("policy.md", "pacing.md", "learning.md", "experiments.md", "../README.md"))),
        "toml",
    )
    assert len([Policy.model_validate(tomllib.loads(text)) for text in examples]) >= 5


def test_the_library_examples_run():
    names = {}
    exec("\n".join(blocks(page("decoder.md"), "python")), names)
    assert (names["is_indie"][names["slates"]].sum(axis=1) >= 3).all()


def test_the_readme_and_python_examples_run(capsys):
    exec(example := blocks(PAGES[0].read_text(), "python")[0], {})
    assert example.endswith(f"# {capsys.readouterr().out}")
    exec("\n".join(blocks(page("python.md"), "python")), {})


def test_the_references_name_every_key():
    sections = (
        Policy,
        rules.Quota,
        rules.Boost,
        rules.Repeats,
        rules.FrequencyCap,
        learning.Preferences,
        learning.NewItems,
    )
    messages = [model for topic, model in TOPIC_MODELS.items() if topic != "policy"]
    for text, models in (
        (
            page("policy.md") + page("pacing.md") + page("learning.md"),
            [*sections, rules.Campaign, learning.Guardrail, learning.Tastes],
        ),
        (page("messages.md"), messages),
    ):
        assert [
            key for model in models for key in model.model_fields if not re.search(rf"\b{key}\b", text)
        ] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", path.read_text()):
        assert (path.parent / target).exists()
        if heading:
            assert re.search(
                rf"(?mi)^#+ `?{heading.replace('-', '.')}`?$", (path.parent / target).read_text()
            )


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: str(path.relative_to(ROOT)))
def test_docstring_examples(path):
    module = importlib.import_module(".".join(["slatepace", *path.relative_to(ROOT).with_suffix("").parts]))
    result = doctest.testmod(module)
    assert result.attempted > result.failed == 0
