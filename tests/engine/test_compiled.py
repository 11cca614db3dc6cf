import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

from slatepace.engine import interpreter
from slatepace.engine.compiled import EntryPoint
from slatepace.engine.decoding import Bound, Cap
from slatepace.engine.decoding.library import pool_from_arrays
from slatepace.engine.decoding.loop import DECODERS, Feedback, decode
from slatepace.engine.decoding.outcome import outcomes
from slatepace.engine.id_index import IdIndex
from support.scorers import random_sasrec

FUNCTION = "from slatepace.engine.compiled import compiled\n{}\n@compiled\ndef {}():\n    return {}\n"


def test_installs_share_compiled_code_until_a_helper_in_another_file_differs(tmp_path):
    def answer_of(install, value):
        (folder := tmp_path / install).mkdir()
        (folder / "caller.py").write_text(FUNCTION.format("from helper import inner", "outer", "inner()"))
        (folder / "helper.py").write_text(FUNCTION.format("", "inner", value))
        program = "from caller import outer; print(outer(), len(outer.stats.cache_hits))"
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(
            [sys.executable, "-c", program], cwd=folder, env=env, text=True
        ).split()

    assert [answer_of("a", 1), answer_of("b", 1), answer_of("c", 22)] == [["1", "0"], ["1", "1"], ["22", "0"]]


def python(program, cache, **env):
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache), "SLATEPACE_WAIT_FOR_COMPILER": ""} | env
    done = subprocess.run(
        [sys.executable, "-c", program], env=env, text=True, capture_output=True, check=True
    )
    assert not done.stderr
    return done.stdout.split()


CLASSES = """
from slatepace.engine.decoding.quota_classes import QuotaClasses, sorted_by_label as inner
print(*QuotaClasses.of([1, 0]).members, len(inner.signatures), len(inner.stats.cache_hits))
"""


def test_a_short_script_does_not_wait_and_leaves_its_code_for_the_next(tmp_path):
    assert python(CLASSES, tmp_path) == ["1", "0", "0", "0"]
    deadline = time.monotonic() + 120
    while [path.suffix for path in (tmp_path / "slatepace").iterdir()] != [""]:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert python(CLASSES, tmp_path) == ["1", "0", "1", "1"]


def test_a_cache_folder_that_cannot_be_made_gives_way_to_a_private_temporary_one(tmp_path):
    (tmp_path / "file").touch()
    settings = {"TMPDIR": str(tmp_path), "SLATEPACE_WAIT_FOR_COMPILER": "1"}
    assert [python(CLASSES, tmp_path / "file", **settings)[-1] for _ in range(2)] == ["0", "1"]
    (tmp_path / f"slatepace-{os.getuid()}").chmod(0o777)
    assert python(CLASSES, tmp_path / "file", TMPDIR=str(tmp_path)) == ["1", "0", "1", "0"]


def test_a_call_that_outlasts_the_interpreters_time_is_undone_and_run_compiled(monkeypatch):
    def endless(counts):
        while True:
            counts += 1
            interpreter.check_time()

    monkeypatch.setattr(interpreter, "seconds_left", 0.01)
    assert interpreter.run(endless, lambda: lambda counts: counts.tolist(), np.array([7])) == [7]
    assert interpreter.run(pytest.fail, lambda: len, np.zeros(3)) == 3


def interpret_everything(monkeypatch):
    for name, module in list(sys.modules.items()):
        for key, value in list(vars(module).items()) if name.startswith("slatepace.") else ():
            if isinstance(value, EntryPoint):
                monkeypatch.setattr(module, key, partial(interpreted, value.py_func))
    monkeypatch.setattr(interpreter, "seconds_left", 1e6)


def interpreted(function, *arguments):
    return (
        function(*arguments)
        if interpreter.is_running()
        else interpreter.run(function, pytest.fail, *arguments)
    )


def test_interpreted_and_compiled_slates_agree(monkeypatch):
    def slates():
        found, scorer = [], random_sasrec()
        for seed in range(12):
            rng = np.random.default_rng(seed)
            rules = [
                Bound(rng.random(40) < 0.3, at_least=2),
                Cap(rng.integers(6, size=40), 1, within=3),
                Bound(rng.integers(1, 50, 40), at_most=100),
            ][: seed % 4]
            pool = pool_from_arrays(
                rng.normal(size=40), 6, rules, rng.random((40, 1)), rng.integers(5, size=(40, 2))
            )
            session = scorer.start([rng.integers(40, size=5)], 6)
            feedback = Feedback(session, 1, [0], [pool.items], [1.0]) if seed % 3 == 0 else None
            (slate,) = decode([pool], rng.random((1, 2)), DECODERS["default"], feedback)
            found.append((pool.items[slate.rows].tolist(), slate.forced.tolist(), outcomes(pool, slate.rows)))
        index = IdIndex()
        index.extend(b"ann\nbo\n")
        return found, index.numbers(b"bo\ncy\n").tolist()

    expected = slates()
    interpret_everything(monkeypatch)
    assert slates() == expected
