"""Where the API listens, and who may call it."""

import ipaddress
import socket
from typing import Annotated, Self

from pydantic import Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from slatepace.schemas.errors import SettingsError, describe
from slatepace.streams.kafka.settings import Seconds

HOST = r"([\w.-]+|\[[\da-fA-F:.]+\])"
Token = Annotated[SecretStr, Field(min_length=16)]


def is_loopback(host: str) -> bool:
    """
    >>> [is_loopback(host) for host in ("localhost", "::1", "127.0.0.1.example.com", "0.0.0.0")]
    [True, True, False, False]
    """
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class ApiSettings(BaseSettings):
    """Each field can be set as SLATEPACE_FIELD. `api_advertise` and `offline_for` are a worker's."""

    model_config = SettingsConfigDict(
        env_prefix="SLATEPACE_", env_ignore_empty=True, hide_input_in_errors=True, frozen=True
    )

    api: str | None = Field(None, pattern=rf"^({HOST}:)?\d{{1,5}}$")
    api_token: Token | None = None
    admin_token: Token | None = None
    api_advertise: str | None = Field(None, pattern=rf"^{HOST}:\d{{1,5}}$")
    offline_for: Seconds = 60

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        tokens = "SLATEPACE_API_TOKEN and SLATEPACE_ADMIN_TOKEN"
        if self.api is None:
            return self
        if (self.api_token is None) != (self.admin_token is None):
            raise ValueError(f"set both {tokens}, or neither")
        if self.api_token is None and not is_loopback(self.host):
            raise ValueError(f"--api {self.api} can be reached from other machines, so it needs {tokens}")
        if self.api_token is not None and self.api_token == self.admin_token:
            raise ValueError(f"{tokens} must differ")
        return self

    @classmethod
    def read(cls, api: str | None) -> Self:
        try:
            return cls(api=api) if api else cls()
        except ValidationError as error:
            # `describe` quotes what it was given, which may be a token.
            if short := [fault["loc"][0] for fault in error.errors() if fault["type"] == "too_short"]:
                raise SettingsError(
                    f"SLATEPACE_{str(short[0]).upper()} needs 16 characters or more"
                ) from None
            raise SettingsError(f"settings: {describe(error)}") from None

    @property
    def host(self) -> str:
        return (self.api or "").rpartition(":")[0].strip("[]") or "127.0.0.1"

    def advertised(self, port: int) -> str:
        """Where other workers reach this one, which listens on `port`."""
        if self.api_advertise:
            return self.api_advertise
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        return f"[{host}]:{port}" if ":" in host else f"{socket.gethostbyname(host)}:{port}"

    @property
    def port(self) -> int:
        return int((self.api or "").rpartition(":")[2])
