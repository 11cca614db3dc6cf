"""`Ranker`, as a team would call it."""

import json
import subprocess
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import slatepace
from slatepace import FileError, MessageError, ModelError, PolicyError, Ranker
from slatepace.backtest.audience import Audience
from slatepace.cli.main import app
from slatepace.schemas.inputs import Event
from support.serving import NOW, event
from support.tables import differences, read_state

FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
ONE_EACH = {"quota": [{"name": "one-each", "per": "author", "max_count": 1}]}


def ids(answer):
    return [item.item_id for item in answer.items]


def state_of(ranker):
    ranker._pipeline.flush()
    return read_state(ranker._pipeline.stores)


def test_it_answers_as_replay_does(root, tmp_path):
    audience, policy = Audience(users=40, items=120), root / "examples" / "policies" / "indie.toml"
    messages = list(audience.visits(250, days=0.05))
    requests = [each for each in messages if not isinstance(each, Event)]
    events = [each for each in messages if isinstance(each, Event)]
    for name, own in {"events": events, "requests": requests, "items": audience.items}.items():
        lines = (each.model_dump_json(exclude_defaults=True) + "\n" for each in own)
        (tmp_path / f"{name}.jsonl").write_text("".join(lines))
    flags = [f"--{name}={tmp_path}/{name}.jsonl" for name in ("items", "requests")]
    command = ["replay", f"{tmp_path}/events.jsonl", *flags, f"--policy={policy}", f"--out={tmp_path}/out"]
    assert CliRunner().invoke(app, command).exit_code == 0
    ranker, answers = Ranker(policy, tmp_path / "items.jsonl"), []
    for message in sorted(messages, key=lambda each: (each.timestamp, not isinstance(each, Event))):
        if isinstance(message, Event):
            ranker.observe(message)
        else:
            answers.append(ranker.rank(**dict(message)).model_dump(mode="json"))
    assert answers == list(map(json.loads, (tmp_path / "out" / "recommendations.jsonl").open()))
    assert answers[-1]["front"]


def test_eight_threads_lose_no_event_and_get_no_wrong_answer():
    items = [{"item_id": f"i{n}", "author": f"a{n % 7}"} for n in range(60)]
    shared, alone = (Ranker(ONE_EACH | {"relevance_budget": 0}, items) for _ in range(2))

    def visit(ranker, user):
        rng, slates = np.random.default_rng(user), []
        for step, item in enumerate(rng.permutation(60)[:40].tolist()):
            ranker.observe(event("dislike", f"i{item}", 100 - step, f"u{user}"))
            candidates = [{"item_id": f"i{n}", "score": score} for n, score in enumerate(rng.random(60))]
            slates.append(ids(ranker.rank(user_id=f"u{user}", k=5, candidates=candidates)))
        return slates

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            together = list(threads.map(visit, [shared] * 8, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert together == [visit(alone, user) for user in range(8)]
    assert differences(state_of(shared), state_of(alone)) == []


@pytest.mark.parametrize("library", FRAMES)
def test_rank_frame_returns_the_chosen_rows_in_the_same_kind_of_frame(library):
    scores = FRAMES[library](
        {
            "user_id": [2, 1, 2, 1, 2, 1, 1],
            "item_id": [10, 10, 11, 11, 12, 12, 12],
            "score": [3.0, 1.0, 2.0, None, 1.0, 0.5, 7.0],
            "author": ["x", "x", "x", None, "y", "y", "y"],
            "tags": [["a"], ["a"], [], [], ["b"], ["b"], ["b"]],
        }
    )
    slates = Ranker(ONE_EACH).rank_frame(scores, k=2)
    assert type(slates) is type(scores)
    assert pl.DataFrame(slates).select("user_id", "item_id", "score", "position").rows() == [
        (2, 10, 3.0, 1),
        (2, 12, 1.0, 2),
        (1, 12, 7.0, 1),
        (1, 10, 1.0, 2),
    ]
    assert len(Ranker().rank_frame(scores, filter={"tags": "b"})) == 2
    assert (
        len(Ranker().rank_frame(scores, filter={"tags": "none"})) == len(Ranker().rank_frame(scores[:0])) == 0
    )


@pytest.mark.parametrize("library", FRAMES)
def test_items_and_events_may_be_frames(library):
    when = np.array(["2023-11-14T22:00:00"] * 2, "datetime64[us]")
    items = {"item_id": [1, 2, 3], "tags": [["a"], [], None], "value": [1.5, None, 2.0]}
    ranker = Ranker(items=FRAMES[library](items))
    ranker.observe(
        FRAMES[library](
            {"user_id": [7, None], "item_id": [1, 3], "type": ["dislike", "click"], "timestamp": when}
        )
    )
    assert ids(ranker.rank(user_id=7)) == ["3", "2"]


def test_times_may_be_numpy_numbers():
    assert [Ranker().rank(timestamp=kind(NOW)).timestamp for kind in (np.float64, np.int64)] == [NOW] * 2


def test_a_dry_run_answers_alike_and_leaves_no_trace():
    quota = {"name": "t", "match": {"item_id": "b"}, "min_share": 0.5, "scope": "traffic"}
    ranker = Ranker({"quota": [quota]}, [{"item_id": name} for name in "abc"])
    request = {"request_id": "r", "user_id": "ann", "timestamp": NOW, "events": [event("dislike", "a")]}
    dry = [ranker.rank(**request, dry_run=True) for _ in range(3)]
    assert state_of(ranker)["users"] == {}
    assert dry == [ranker.rank(**request)] * 3
    assert "a" not in ids(dry[0])


def test_new_events_move_popularity_at_once_while_they_are_a_large_part_of_all():
    ranker = Ranker(items=[{"item_id": "a"}, {"item_id": "b"}])
    for count, item in ((1, "a"), (5, "b"), (20, "a")):
        ranker.observe([event("click", item, user_id=None)] * count)
        assert ids(ranker.rank())[0] == item


def test_errors_can_be_told_apart_and_change_nothing(tmp_path):
    (log := tmp_path / "log.csv").write_text(
        "user_id,item_id,type,timestamp\nann,a,like,2024-01-01\nann,b,like,x\n"
    )
    ranker, good = Ranker(), event("like", "a")
    for call, error, message in (
        (lambda: ranker.put_policy({"quotas": []}), PolicyError, "quotas: unknown key"),
        (lambda: ranker.observe([good, {"user_id": "ann"}]), MessageError, r"events\[1\]: type"),
        (lambda: ranker.observe([good, event("like", "a", -1e9)]), MessageError, "in the future"),
        (lambda: ranker.observe(log), FileError, "line 3"),
        (lambda: ranker.rank(user="ann"), MessageError, "user: unknown field"),
        (lambda: ranker.rank_frame(pl.DataFrame({"user_id": [1]})), MessageError, "no column 'item_id'"),
        (lambda: Ranker(model="missing.safetensors"), ModelError, "no such model"),
    ):
        with pytest.raises(error, match=message):
            call()
    assert state_of(ranker) == {"users": {}, "items": {}, "groups": {}}


def test_importing_the_package_is_light_and_every_name_is_there():
    code = "import slatepace, sys; print(sorted({'numpy', 'pydantic', 'kafka'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
    assert all(getattr(slatepace, name).__name__ == name for name in slatepace.__all__)


@pytest.mark.parametrize("mapping", [dict, OrderedDict])
@pytest.mark.parametrize("several", [list, tuple, set, np.array])
def test_an_exclusion_sees_fields_in_any_python_form(mapping, several):
    policy = {"exclude": [{"name": "adult", "match": {"labels": "adult"}}]}
    items = [
        mapping(item_id=np.str_(name), labels=several([label, "new"]))
        for name, label in (("a", "adult"), ("b", "kids"))
    ]
    assert ids(Ranker(policy).rank(candidates=items)) == ids(Ranker(policy, items).rank()) == ["b"]
