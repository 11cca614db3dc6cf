"""Takes a new model file without a restart."""

import asyncio
import logging
from pathlib import Path

from slatepace.engine.models.scorer import Model
from slatepace.files.models import load_model
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.metrics import MODEL_LOADS

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0


class ModelWatch:
    def __init__(self, spec: str, device: str) -> None:
        self._spec, self._device = spec, device
        self._seen: tuple[int, ...] | None = None

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            status = Path(self._spec).stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def load(self) -> Model:
        self._seen = self._stamp()
        model = load_model(self._spec, self._device)
        log.info("model loaded", extra={"fields": {"model_version": model.scorer.version}})
        return model

    async def watch(self, snapshot: Snapshot) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self._stamp() in (None, self._seen):
                continue
            try:
                snapshot.put_model(await asyncio.to_thread(self.load))
            except Exception as error:
                MODEL_LOADS.labels("refused").inc()
                log.warning("a model was refused, and the last good one stays: %s", error)
            else:
                MODEL_LOADS.labels("loaded").inc()
