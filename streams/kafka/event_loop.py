"""Runs the worker on uvloop."""

import asyncio
from collections.abc import Callable
from functools import wraps
from typing import Any

import uvloop
from aiokafka.conn import AIOKafkaConnection, CloseReason


def _noticing_a_closed_socket(write: Callable[..., Any]) -> Callable[..., Any]:
    """uvloop raises RuntimeError at such a write. aiokafka would take it as fatal, and not reconnect."""

    @wraps(write)
    def checked(connection: AIOKafkaConnection, *args: Any, **kwargs: Any) -> Any:
        if connection._writer is not None and connection._writer.is_closing():
            connection.close(reason=CloseReason.CONNECTION_BROKEN)
        return write(connection, *args, **kwargs)

    return checked


def use_uvloop() -> None:
    """Faust makes its own loop for its thread, so this goes by the policy."""
    AIOKafkaConnection.send = _noticing_a_closed_socket(AIOKafkaConnection.send)
    AIOKafkaConnection._send_sasl_token = _noticing_a_closed_socket(AIOKafkaConnection._send_sasl_token)
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
