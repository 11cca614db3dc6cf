"""The process of `slatepace serve`: open the data folder, listen, and drain on a signal."""

import asyncio
import gc
import hashlib
import logging
import signal
import time
from collections.abc import Sequence
from typing import NamedTuple

import uvloop

from slatepace.ranking.check import check_policy
from slatepace.schemas.inputs import Item
from slatepace.schemas.policy import Policy
from slatepace.streams.backend import as_json
from slatepace.streams.kafka.metrics import READY
from slatepace.streams.kafka.model_watch import ModelWatch
from slatepace.streams.kafka.monitoring import listen, log_as_json
from slatepace.streams.kafka.settings import WorkerSettings
from slatepace.streams.local.backend import LocalBackend
from slatepace.streams.warm_up import warm_up
from slatepace.web.server import Server
from slatepace.web.settings import ApiSettings

log = logging.getLogger(__name__)


class Files(NamedTuple):
    """What --items and --policy hold. With `force`, a policy may read a field that no item has."""

    items: Sequence[Item]
    policies: Sequence[Policy]
    force: bool


def run_server(settings: WorkerSettings, api: ApiSettings, files: Files) -> bool:
    """Serves until SIGINT or SIGTERM. Returns False if it had to stop after a failure."""
    log_as_json(settings.log_level)
    return uvloop.run(_serve(settings, api, files))


async def _serve(settings: WorkerSettings, api: ApiSettings, files: Files) -> bool:
    watch = ModelWatch(settings.model, settings.device) if settings.model else None
    backend = LocalBackend(settings, model := watch.load() if watch else None)
    await _apply_files(backend, files)
    warm_up(model)
    # A full collection would walk the whole catalogue in the middle of some request.
    gc.freeze()
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    backend.failure.add_done_callback(lambda _: stopping.set())
    READY.set_function(lambda: not stopping.is_set())
    if settings.listen:
        listen(settings.listen, backend.is_ready, lambda: not stopping.is_set())
    await (server := Server(backend, api)).start()
    backend.start()
    watching = asyncio.create_task(watch.watch(backend.snapshot)) if watch else None
    await stopping.wait()
    log.info("stopping")
    if watching:
        watching.cancel()
    await server.drain()
    await server.close()
    await backend.close()
    if backend.failure.done():
        log.error("the server failed: %s", backend.failure.result(), exc_info=backend.failure.result())
    return not backend.failure.done()


async def _apply_files(backend: LocalBackend, files: Files) -> None:
    """Applies what has changed in the files since the last start, so that a restart undoes no call."""
    items, policies, force = files
    applied = backend.database.section("applied")
    messages: dict[str, Item | Policy] = {f"item:{item.item_id}": item for item in items}
    messages |= {f"policy:{policy.name}": policy for policy in policies}
    digests = {key: hashlib.blake2b(as_json(each), digest_size=16).digest() for key, each in messages.items()}
    changed = {key: digest for key, digest in digests.items() if applied.get(key) != digest}
    await backend.put_items([item for item in items if f"item:{item.item_id}" in changed])
    for policy in policies:
        if f"policy:{policy.name}" in changed:
            found = check_policy(policy, backend.snapshot, time.time())
            if not force:
                found.refuse_errors("--force")
            for warning in found.errors + found.warnings:
                log.warning("%s", warning)
            await backend.put_policy(policy)
    backend.database.write((applied, changed))
