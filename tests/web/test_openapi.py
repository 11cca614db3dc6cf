"""schemathesis makes calls from /openapi.json, valid and not."""

import subprocess
from pathlib import Path

from support.api import SLATEPACE, TOKENS, Served, bearer

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,"
    "response_schema_conformance,ignored_auth,unsupported_method"
)


def test_no_call_gets_a_server_error_or_an_undescribed_answer(tmp_path):
    with Served(tmp_path / "data", env=TOKENS) as served:
        served.api.ok("POST", "/v1/items", [{"item_id": n} for n in range(20)], headers=bearer("ADMIN"))
        command = [Path(SLATEPACE).with_name("schemathesis"), "run", f"{served.api.base_url}/openapi.json"]
        command += ["--header", f"Authorization: {bearer('ADMIN')['Authorization']}", "--checks", CHECKS]
        command += ["--phases", "fuzzing", "--max-examples", "25", "--seed", "1", "--request-timeout", "120"]
        command += ["--suppress-health-check", "all", "--generation-database", "none"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + served.log_file.read_text()
        assert served.logged("recommendations")
