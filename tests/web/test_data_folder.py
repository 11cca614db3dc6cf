"""What `serve` keeps on disk: through a kill, for other commands to read, and no longer than it may."""

import itertools
import json
import os
import signal
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from typer.testing import CliRunner

from slatepace.cli.main import app
from slatepace.streams.local.log_folder import LogFolder
from support import same_slates
from support.api import Served, eventually


def like(user_id, item_id, ago=1):
    return {"user_id": user_id, "item_id": item_id, "type": "like", "timestamp": time.time() - ago}


def test_slates_are_a_rankers_before_and_after_a_kill(tmp_path):
    items, events, requests = same_slates.messages()
    expected = same_slates.from_ranker(items, events, requests)
    with Served(tmp_path / "data") as served:
        served.api.ok("PUT", "/v1/policy", same_slates.POLICY)
        served.api.write("items", items)
        served.api.write("events", events)
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(lambda request: served.api.rank(**request), requests)) == expected
        served.restart_after_a_kill()
        assert [served.api.rank(**request) for request in requests] == expected


def test_a_kill_under_load_loses_no_acknowledged_write(tmp_path):
    acknowledged, numbers = [], itertools.count()

    def write(api):
        with suppress(httpx.TransportError):
            for n in numbers:
                api.write("items", {"item_id": n})
                api.write("events", like(f"u{n % 10}", n))
                if n % 3 == 0:
                    api.ok("DELETE", f"/v1/items/{n}")
                api.rank(user_id=f"u{n % 10}")
                acknowledged.append(n)

    with Served(tmp_path / "data") as served, ThreadPoolExecutor() as threads:
        for enough in (60, 120):
            writers = [threads.submit(write, served.api) for _ in range(4)]
            eventually(lambda enough=enough: len(acknowledged) > enough)
            served.restart_after_a_kill()
            assert [writer.result() for writer in writers] == [None] * 4
        users = [served.api.ok("GET", f"/v1/users/u{n}") for n in range(10)]
        assert all(users[n % 10]["consumed"][str(n)]["times"] == 1 for n in acknowledged)
        assert {int(event["item_id"]) for event in served.logged("events")} >= set(acknowledged)
        listed = served.api.slate(user_id="new", k=100, filter={"item_id": acknowledged[-100:]})
        assert sorted(map(int, listed)) == sorted(n for n in acknowledged[-100:] if n % 3)


def test_a_restart_applies_what_changed_in_the_files_and_undoes_no_call(tmp_path):
    items, policy = tmp_path / "items.csv", tmp_path / "policy.toml"
    items.write_text("item_id,title\na,A\nb,B\n")
    policy.write_text('version = "file"\n')
    with Served(tmp_path / "data", "--items", items, "--policy", policy) as served:
        assert served.api.rank(user_id="ann")["policy_version"] == "file"
        served.api.ok("PUT", "/v1/policy", {"version": "call"})
        served.api.ok("DELETE", "/v1/items/a")
        items.write_text("item_id,title\na,A\nb,B\nc,C\n")
        answer = served.restart_after_a_kill().api.rank(user_id="ann")
        assert (answer["policy_version"], {item["item_id"] for item in answer["items"]}) == (
            "call",
            {"b", "c"},
        )


def test_a_policy_file_with_a_misspelt_field_stops_the_start(tmp_path):
    (items := tmp_path / "items.csv").write_text("item_id,brand\na,house\n")
    (policy := tmp_path / "policy.toml").write_text(
        '[[exclude]]\nname = "own"\nmatch = { brnad = "house" }\n'
    )
    with pytest.raises(AssertionError, match=r"(?s)brnad.*--force"):
        Served(tmp_path / "data", "--items", items, "--policy", policy).start()


def test_fronts_are_built_in_the_background_and_kept(tmp_path):
    items, events, _ = same_slates.messages()
    with Served(tmp_path / "data", build_fronts=True) as served:
        served.api.write("items", items)
        served.api.write("events", events)
        eventually(lambda: served.api.rank(user_id="u1")["front"], 600)
        served.env["SLATEPACE_BUILD_FRONTS"] = "false"
        assert served.restart_after_a_kill().api.rank(user_id="u1")["front"]


def test_the_other_commands_read_the_logs(tmp_path, monkeypatch):
    items, events, requests = same_slates.messages()
    arms = '[[arm]]\nname = "a"\nshare = 0.5\n[[arm]]\nname = "b"\nshare = 0.5\n'
    (tmp_path / "arms.toml").write_text(arms)
    with Served(tmp_path / "data", "--policy", tmp_path / "arms.toml") as served:
        served.api.write("items", items)
        served.api.write("events", events)
        for request in requests:
            served.api.rank(**request | {"timestamp": request["timestamp"] - 500})
        served.api.ok("DELETE", "/v1/users/u0")
        eventually(lambda: all(event["user_id"] != "u0" for event in served.logged("events")))
        assert served.stop() == 0
    monkeypatch.chdir(tmp_path)
    os.system("for t in events requests recommendations; do cat data/log/*/$t.jsonl > $t.jsonl; done")

    def run(command):
        result = CliRunner().invoke(app, command.split())
        assert (result.exit_code, "could not be used" in result.output) == (0, False), result.output
        return result.stdout

    log = "events.jsonl --items data/log/items.jsonl"
    assert served.logged("recommendations")[0]["items"][0]["item_id"] in run("explain r1 --from data/log")
    compared = run(f"experiment {log} --policy arms.toml --recommendations recommendations.jsonl --json")
    assert sum(arm["requests"] for arm in json.loads(compared)["arms"]) == 38
    assert "Wrote" in run(f"train {log} --epochs 1 --out model.safetensors")
    assert "Wrote 38 recommendations" in run(f"replay {log} --requests requests.jsonl --out replay")
    assert "report.html" in run(f"backtest {log} --requests requests.jsonl --split 0.5 --out backtest")


def test_a_forgotten_user_leaves_the_disk_and_others_stay(tmp_path):
    def holders(text):
        with suppress(FileNotFoundError):
            return [path for path in served.folder.rglob("*") if path.is_file() and text in path.read_bytes()]
        return ["unknown"]

    with Served(tmp_path / "data", erase_within=600) as served:
        old = like("gone-user", "a")
        served.api.write("items", [{"item_id": "a"}, {"item_id": "b"}])
        served.api.write("events", [old, like("kept-user", "a")])
        served.api.rank(user_id="gone-user", request_id="gone-request")
        served.api.rank(user_id="kept-user", request_id="kept-request")
        served.api.ok("DELETE", "/v1/users/gone-user")
        served.restart_after_a_kill().api.write("events", old)
        eventually(lambda: all("tables" in str(path) for path in holders(b"gone-")))
        assert {step["request_id"] for step in served.logged("pacing")} == {"kept-request"}
        assert [len(served.logged(topic)) for topic in ("events", "requests", "recommendations")] == [1, 1, 1]
        served.stop(signal.SIGKILL)
        served.env["SLATEPACE_ERASE_WITHIN"] = "8"
        served.start()
        eventually(lambda: not holders(b"gone-") and not list(served.folder.glob("log/*/*")))
        assert served.api.ok("GET", "/v1/users/kept-user")["positives"] == 1


def test_erasing_spares_what_a_user_did_afterwards_and_a_torn_line_is_cut(tmp_path):
    def line(user_id, number):
        return json.dumps({"user_id": user_id, "number": number}, separators=(",", ":")).encode()

    log = LogFolder(tmp_path, 1e12)
    log.write("events", (line('a"b' if n % 2 else "a", n) for n in range(30_000)))
    ends = log.ends()
    log.write("events", [line('a"b', -1)])
    deque(log.erase({'a"b': ends}), 0)
    [path] = tmp_path.glob("*/events.jsonl")
    path.write_bytes(path.read_bytes() + b'{"user_id": "to')
    LogFolder(tmp_path, 1e12).write("events", [line("c", -2)])
    kept = [json.loads(each)["number"] for each in path.read_text().splitlines() if each.strip()]
    assert kept == [*range(0, 30_000, 2), -1, -2]
