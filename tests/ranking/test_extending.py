"""A new kind of rule, and a new objective, are each one file, its schema and one line to register it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import slatepace

RULE = """
import numpy as np
from slatepace.ranking.rules.base import Rule
from slatepace.schemas.policy import OnlyFor

class OnlyForRule(Rule):
    @staticmethod
    def handles(spec):
        return isinstance(spec, OnlyFor)

    def removes(self, query, candidates):
        return np.flatnonzero(candidates.select(self.matches) & (query.group != self.spec.group))
"""
OBJECTIVE = """
import numpy as np
from slatepace.ranking.objectives.base import Objective

class Brevity(Objective):
    name = "brevity"

    def rate(self, items):
        return np.nan_to_num(1 / items.catalogue.numbers("minutes"))
"""
USE = """
import base64, json, msgspec, sys
from slatepace.agents.partition import Partition
from support.serving import Shop, event

shop = Shop('''
objectives = ["brevity", "novelty"]
relevance_budget = 0.2
only_for = [{ name = "northern", match = { item_id = "i3" }, group = "north" }]
''', builds_fronts=True)
for number, table in enumerate(json.load(open(sys.argv[1]))["tables"]):
    shop.pipeline.stores[number] |= {key: base64.b64decode(value) for key, value in table.items()}
    shop.pipeline.partitions[number] = Partition(number, shop.snapshot, shop.pipeline.stores[number])
totals = [each.tables.partition_state.served.totals for each in shop.pipeline.partitions]
days = [day for each in totals for day in each.get("default", {}).values()]
assert sum(day["relevance"][0] for day in days) == 3 and not any("brevity" in day for day in days)
stored = [msgspec.msgpack.decode(store["ledger"][1:]).get("served", {}) for store in shop.pipeline.stores]
by_position = [sums for each in stored for sums in each.get("days", {}).get("default", {}).values()]
names = "click", "depth", "novelty", "value", "diversity", "relevance"
assert [[day[name][1] for name in names] for day in days] == [sums[1:] for sums in by_position]

shop.pipeline._offset = 10**6
shop.send(*(event("click", "i39", 60, f"u{number}") for number in range(40)))
ann, bo = (shop.ask(user, k=40).recommendation for user in ("ann", "bo"))
assert ann.removed == {"dislike": 1, "block_author": 4, "consumed": 2}, ann.removed
assert bo.removed == {"northern": 1} and bo.preference["novelty"] == 1
assert abs(bo.objectives["brevity"] - sum(1 / n for n in range(1, 41) if n != 4) / 39) < 1e-9
assert any(point.prices and point.prices["brevity"] for point in shop.snapshot.fronts["*"].points)
"""


def test_a_rule_and_an_objective_are_added_and_old_state_still_opens(root, tmp_path):
    package = shutil.copytree(Path(slatepace.__file__).parent, tmp_path / "slatepace")

    def insert(file, before, text):
        source = (package / file).read_text()
        assert before in source
        (package / file).write_text(source.replace(before, text + before, 1))

    (package / "ranking/rules/only_for.py").write_text(RULE)
    insert("schemas/policy.py", "class Arm(", "class OnlyFor(RuleSpec):\n    group: str\n\n\n")
    insert("schemas/policy.py", "    frequency_cap:", "    only_for: list[OnlyFor] = []\n")
    insert("ranking/rules/__init__.py", "import slatepace", "import slatepace.ranking.rules.only_for\n")

    (package / "ranking/objectives/brevity.py").write_text(OBJECTIVE)
    insert("schemas/fields.py", '"click", "depth"', '"brevity", ')
    insert(
        "ranking/objectives/__init__.py", "import slatepace", "import slatepace.ranking.objectives.brevity\n"
    )

    command = [sys.executable, "-c", USE, root / "tests" / "fixtures" / "tables-1.json"]
    paths = os.pathsep.join([str(tmp_path), str(root / "tests")])
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
