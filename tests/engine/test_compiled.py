import shutil
import subprocess
import sys
from pathlib import Path

from slatepace.engine import compiled

FUNCTION = "from compiled import compiled\n{}\n@compiled\ndef {}():\n    return {}\n"


def test_an_edit_to_a_helper_in_another_file_reaches_its_cached_caller(tmp_path):
    shutil.copy(Path(compiled.__file__), tmp_path)
    (tmp_path / "caller.py").write_text(FUNCTION.format("from helper import inner", "outer", "inner()"))

    def answer_with(value):
        (tmp_path / "helper.py").write_text(FUNCTION.format("", "inner", value))
        program = "from caller import outer; print(outer(), len(outer.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, text=True).split()

    assert [answer_with(value) for value in (1, 1, 22)] == [["1", "0"], ["1", "1"], ["22", "0"]]
