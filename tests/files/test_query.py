"""A mapping's SQL query reshapes its input, and reaches nothing else."""

import json
import subprocess
import sys

import pytest

from slatepace.files.log import open_log
from slatepace.files.mapping import Mapping
from slatepace.schemas.errors import FileError
from slatepace.schemas.inputs import Event

LOG = "user_id,item_id,type,timestamp\nann,007,click,1\n"


def test_a_query_unnests_json_and_leaves_other_files_alone(save):
    steps = [{"sku": "007", "at": "2020-01-01T02:00:00+02:00"}, {"sku": "b", "at": "never"}]
    visits = save("{broken\n" + json.dumps({"who": 5, "steps": steps}), "visits.jsonl")
    query = """SELECT who AS user_id, step.sku AS item_id, step.at AS timestamp, 'view' AS type
        FROM input, unnest(steps) AS t(step); -- one for each step"""
    log = open_log([visits], save("item_id\nb\n", "items.csv"), mapping=Mapping(query=query))
    assert list(log.events()) == [Event(user_id=5, item_id="007", type="view", timestamp="2020-01-01")]
    assert [item.item_id for item in log.items] == ["b"]
    places = {(letter.source, letter.offset) for letter in log.dead_letters}
    assert places == {(str(visits), 1), (f"{visits} (rows of the query)", 2)}


def test_text_is_spelled_alike_with_and_without_a_query(save):
    path = save(LOG + "NULL,17.0, Click ,2\n")
    assert list(open_log([path], mapping=Mapping(query="FROM input")).events()) == list(
        open_log([path]).events()
    )


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT * FROM input WHERE country = 'DK'", "country"),
        ("SELEC 1", "syntax error"),
        ("SELECT *, user_id::INT AS k FROM input", "ann"),
        ("FROM input WHERE false", "no usable line"),
        ("FROM read_csv('{other}')", "disabled"),
        ("FROM '{other}'", "disabled"),
        ("SELECT *, (SELECT content FROM read_text('{other}')) AS group FROM input", "disabled"),
        ("FROM glob('{folder}/*')", "disabled"),
        ("FROM read_csv('http://127.0.0.1:21000/events.csv')", "disabled|extension"),
        ("FROM sqlite_scan('{other}', 'events')", "extension"),
        ("FROM t0", "does not exist"),
        ("COPY input TO '{folder}/written.csv'", "one SELECT"),
        ("FROM input) TO '{folder}/written.csv' --", "syntax error"),
        ("INSTALL httpfs", "one SELECT"),
        ("LOAD httpfs", "one SELECT"),
        ("SET enable_external_access = true; FROM '{other}'", "one SELECT"),
    ],
)
def test_a_query_that_fails_or_reaches_out_stops(save, tmp_path, query, message):
    query = query.format(other=save(LOG, "other.csv"), folder=tmp_path)
    with pytest.raises(FileError, match=message):
        open_log([save(LOG)], mapping=Mapping(query=query))
    assert not (tmp_path / "written.csv").exists()


def test_policies_and_models_load_without_duckdb():
    code = "import sys, slatepace.files.policy, slatepace.files.models; sys.exit('duckdb' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
