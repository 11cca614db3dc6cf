"""The API as a part of a worker."""

from slatepace.streams.kafka.app import App
from slatepace.streams.kafka.backend import KafkaBackend
from slatepace.streams.kafka.layout import Layout
from slatepace.web.hop import Hop
from slatepace.web.server import Server
from slatepace.web.settings import ApiSettings


class WorkerApi:
    """A server, with the worker's tables and topics behind it."""

    def __init__(self, settings: ApiSettings, app: App, layout: Layout) -> None:
        self._settings = settings
        self._backend = KafkaBackend(app, layout, settings.offline_for)
        self._server = Server(self._backend, settings, Hop(settings, layout.ids["inbox"]))

    async def start(self) -> None:
        port = await self._server.start()
        await self._backend.start(self._settings.advertised(port))

    async def stop(self) -> None:
        """Until the process ends, calls get 503 where they would otherwise find the port closed."""
        await self._server.drain()
        await self._backend.close()

    def is_ready(self) -> bool:
        return self._backend.is_ready() and not self._server.is_draining
