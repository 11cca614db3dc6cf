import os
import subprocess
import sys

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
