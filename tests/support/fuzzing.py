"""Has schemathesis make calls from /openapi.json, valid and not."""

import subprocess
from pathlib import Path

from support.api import SLATEPACE, bearer

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,"
    "response_schema_conformance,ignored_auth,unsupported_method"
)


def assert_survives_fuzzing(api, folder):
    command = [Path(SLATEPACE).with_name("schemathesis"), "run", f"{api.base_url}/openapi.json"]
    command += ["--header", f"Authorization: {bearer('ADMIN')['Authorization']}", "--checks", CHECKS]
    command += ["--phases", "fuzzing", "--max-examples", "25", "--seed", "1", "--request-timeout", "120"]
    command += ["--suppress-health-check", "all", "--generation-database", "none"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
