"""A worker's process: check the topics, load the snapshot, join the group, serve, and leave cleanly."""

import asyncio
import fcntl
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Protocol

import uvloop

from slatepace.schemas.errors import SettingsError
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.app import App
from slatepace.streams.kafka.internals import patch_aiokafka
from slatepace.streams.kafka.layout import Layout, prepare_layout
from slatepace.streams.kafka.metrics import READY
from slatepace.streams.kafka.model_watch import ModelWatch
from slatepace.streams.kafka.monitoring import listen, log_as_json
from slatepace.streams.kafka.settings import WorkerSettings
from slatepace.streams.warm_up import warm_up

log = logging.getLogger(__name__)

# Under the 30 s that Kubernetes allows before it sends SIGKILL. After a failure there is nothing to save.
STOP_SECONDS, STOP_SECONDS_AFTER_FAILURE = 25, 3
STUCK_AFTER_SECONDS = 300


class Api(Protocol):
    """The HTTP API. It starts once the worker has its snapshot, and stops before the partitions go."""

    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    def is_ready(self) -> bool: ...


class Health:
    """What /healthz and /readyz report."""

    def __init__(self) -> None:
        self.ticked_at = time.monotonic()
        self.app: App | None = None
        self.api: Api | None = None

    async def tick(self) -> None:
        self.ticked_at = time.monotonic()

    def is_ready(self) -> bool:
        return self.app is not None and self.app.ownership.serving and (not self.api or self.api.is_ready())

    def is_alive(self) -> bool:
        has_ended = self.app is not None and self.app.ownership.has_failed
        return not has_ended and time.monotonic() - self.ticked_at < STUCK_AFTER_SECONDS


async def _start(app: App, api: Api | None) -> None:
    await app.load_snapshot()
    # A full collection walks the whole catalogue in the middle of some request, so it is made rare.
    gc.freeze()
    gc.set_threshold(1000, 5, 1000)
    # Faust fetches in a thread, which would wait 5 ms behind a save at each step of a fetch.
    sys.setswitchinterval(0.0005)
    if api:
        await api.start()
    await app.join_group()


async def _stop(app: App, api: Api | None) -> None:
    if api and not app.ownership.has_failed:
        await api.stop()
    await app.leave_group()


async def _serve(app: App, api: Api | None) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, app.end)
    app.spawn(partial(_start, app, api))
    try:
        await app.ended
    finally:
        log.info("stopping")
        seconds = STOP_SECONDS_AFTER_FAILURE if app.ownership.has_failed else STOP_SECONDS
        await asyncio.wait([asyncio.create_task(_stop(app, api))], timeout=seconds)


@contextmanager
def _sole_use_of_data_dir(settings: WorkerSettings) -> Iterator[None]:
    folder = settings.data_dir / settings.prefix
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            advice = "give each worker its own --data-dir"
            raise SettingsError(f"{settings.data_dir} is in use; {advice}") from None
        yield


def run_worker(settings: WorkerSettings, api_for: Callable[[App, Layout], Api] | None = None) -> None:
    """Serves until SIGINT or SIGTERM, then ends the process: with status 1 if the worker failed."""
    log_as_json(settings.log_level)
    health = Health()
    READY.set_function(health.is_ready)
    if settings.listen:
        listen(settings.listen, health.is_alive, health.is_ready)
    with _sole_use_of_data_dir(settings):
        layout = prepare_layout(settings)
        watch = ModelWatch(settings.model, settings.device) if settings.model else None
        model = watch.load() if watch else None
        warm_up(model)

        async def serve() -> None:
            try:
                snapshot = Snapshot(model)
                health.app = app = App(settings, layout, snapshot)
                app.spawn(health.tick, every=1)
                if watch:
                    app.spawn(partial(watch.watch, snapshot))
                health.api = api_for(app, layout) if api_for else None
                await _serve(app, health.api)
            except Exception as error:
                log.exception("the worker failed, and its uncommitted work will be done again: %s", error)
                os._exit(1)
            log.info("stopped")
            # Faust's consumer thread would keep the process alive if the broker is out of reach.
            os._exit(0)

        patch_aiokafka()
        # Faust makes its own loop for its thread, so this goes by the policy.
        asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
        asyncio.run(serve())
