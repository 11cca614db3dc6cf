"""The listening socket. It takes every waiting connection at once, up to a limit."""

import asyncio
import resource
import socket
from contextlib import suppress

from aiohttp import web

BACKLOG, MOST_CONNECTIONS = 1024, 4096
UNREAD_SECONDS = 30
REFUSAL = b"HTTP/1.1 503 \r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Listener:
    """uvloop's own takes one connection a turn, so under load they would queue where no limit sees them."""

    def __init__(self, host: str, port: int, server: web.Server) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server((host, port), family=family, backlog=BACKLOG)
        self._socket.setblocking(False)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREAD_SECONDS * 1000)
        self.host, self.port = self._socket.getsockname()[:2]
        # The tables need file descriptors too.
        self._most = min(MOST_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self._server, self._loop = server, asyncio.get_running_loop()
        self._opening: set[asyncio.Task[None]] = set()
        self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        room = self._most - len(self._server.connections) - len(self._opening)
        with suppress(OSError):
            for count in range(BACKLOG):
                connection, _ = self._socket.accept()
                if count < room:
                    self._opening.add(task := self._loop.create_task(self._open(connection)))
                    task.add_done_callback(self._opening.discard)
                else:
                    with connection:
                        connection.send(REFUSAL, socket.MSG_DONTWAIT)

    async def _open(self, connection: socket.socket) -> None:
        with suppress(OSError):
            await self._loop.connect_accepted_socket(self._server, connection)

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
