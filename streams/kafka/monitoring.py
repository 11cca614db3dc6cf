"""JSON logs, and the HTTP listener for /metrics, /healthz and /readyz."""

import json
import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import MetricsHandler

from slatepace.schemas.errors import SettingsError

# Their debug logs hold messages and credentials, and their info logs are tables for a terminal.
LIBRARIES = ("faust", "mode", "aiokafka", "kafka", "numba", "asyncio")
# Faust logs under the names of our subclasses.
SUBCLASSES = tuple(f"{__package__}.{name}" for name in ("app", "consumer", "internals", "table"))
QUIET_SECONDS = 10


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class WithoutRepeats(logging.Filter):
    """The Kafka clients repeat their complaints thousands of times a second while a broker is away."""

    def __init__(self) -> None:
        super().__init__()
        self._last_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        if record.name.startswith(("aiokafka", "kafka")):
            if record.created - self._last_at.get(place, 0) < QUIET_SECONDS:
                return False
            self._last_at[place] = record.created
        return True


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    handler.addFilter(WithoutRepeats())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in LIBRARIES + SUBCLASSES:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))


def listen(address: str, is_alive: Callable[[], bool], is_ready: Callable[[], bool]) -> ThreadingHTTPServer:
    """Answers from a thread, so that a busy worker is not taken for a dead one."""
    probes = {"/healthz": is_alive, "/readyz": is_ready}

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path not in probes:
                self.send_error(HTTPStatus.NOT_FOUND)
            else:
                self.send_response(HTTPStatus.OK if probes[path]() else HTTPStatus.SERVICE_UNAVAILABLE)
                self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    host, _, port = address.rpartition(":")
    try:
        server = ThreadingHTTPServer((host or "127.0.0.1", int(port)), Handler)
    except (OSError, OverflowError) as error:
        raise SettingsError(f"cannot listen on {address}: {error}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
