import gc
import json

from typer.testing import CliRunner

from slatepace.cli.main import app
from slatepace.streams.local.database import Database
from slatepace.streams.local.stored import StoredPipeline
from support.serving import NOW, Shop, event


def exported(*arguments):
    result = CliRunner().invoke(app, ["export", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_user_is_exported_alike_from_a_log_and_from_a_servers_folder(tmp_path):
    items, events = [Shop.item(9)], [event("like", "i9"), event("like", "i1", 0, "bo")]
    for name, messages in (("events", events), ("items", items)):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(each.model_dump_json() for each in messages))
    pipeline = StoredPipeline(Database(tmp_path / "tables"), None)
    pipeline.put_items(items)
    list(pipeline.handle(events))
    pipeline.save()
    del pipeline
    gc.collect()
    for source in (
        [tmp_path / "events.jsonl", "--items", tmp_path / "items.jsonl"],
        ["--data-dir", tmp_path],
    ):
        found = exported("ann", *source)
        assert found["consumed"] == {"i9": {"timestamp": NOW, "times": 1}}
        assert {field: list(own) for field, own in found["tastes"].items()} == {
            "categories": ["c1"],
            "author": ["a2"],
        }


def test_two_sources_are_refused(tmp_path):
    result = CliRunner().invoke(
        app, ["export", "ann", "--data-dir", str(tmp_path), "--broker", "127.0.0.1:23000"]
    )
    assert result.exit_code and "only one of" in result.output
