"""A real `slatepace serve` on loopback, and a small client for the API."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

SLATEPACE = str(Path(sys.executable).with_name("slatepace"))
TOKENS = {"SLATEPACE_API_TOKEN": "a-token-for-callers", "SLATEPACE_ADMIN_TOKEN": "a-token-for-admins"}


def eventually(condition, seconds=120):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s"
        time.sleep(0.05)
    return value


def bearer(name):
    return {"Authorization": f"Bearer {TOKENS[f'SLATEPACE_{name}_TOKEN']}"}


class Api(httpx.Client):
    def __init__(self, port, headers=None):
        super().__init__(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False)
        self.port = port

    def ok(self, method, path, body=None, **options):
        response = self.request(method, path, json=body, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def rank(self, **request):
        return self.ok("POST", "/v1/rank", request)

    def slate(self, **request):
        return [item["item_id"] for item in self.rank(**request)["items"]]

    def write(self, topic, messages):
        assert self.ok("POST", f"/v1/{topic}", messages)["refused"] == []


class Served:
    """`settings` become SLATEPACE_* variables."""

    def __init__(self, folder, *arguments, env=None, **settings):
        self.folder, self.arguments, self.log_file = folder, arguments, folder.with_suffix(".log")
        named = {f"SLATEPACE_{name.upper()}": str(value) for name, value in settings.items()}
        self.env = os.environ | {"SLATEPACE_BUILD_FRONTS": "false"} | named | (env or {})

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def start(self):
        command = [SLATEPACE, "serve", "--api", "0", "--data-dir", self.folder, *self.arguments]
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
        self.api = Api(eventually(self._port, 600))
        return self

    def _port(self):
        text = self.log_file.read_text()
        assert self.process.poll() is None, text
        return next((json.loads(line)["port"] for line in text.split("\n")[:-1] if "listening" in line), None)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def restart_after_a_kill(self):
        self.stop(signal.SIGKILL)
        return self.start()

    def logged(self, topic):
        paths = sorted(self.folder.glob(f"log/*/{topic}.jsonl"))
        return [
            json.loads(line) for path in paths for line in path.read_text().split("\n")[:-1] if line.strip()
        ]
