"""How to reach Kafka, and how a worker runs. Each field can also be set as SLATEPACE_FIELD."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FilePath, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from slatepace.schemas.errors import SettingsError, describe
from slatepace.schemas.fields import DAY, MAX_MESSAGE_BYTES, as_seconds

ADDRESS = r"[\w.:\[\]-]+:\d{1,5}"
# The larger leaves room for the inbox's envelope, and lets a message just over the limit be dead-lettered.
MIN_RECORD_BYTES, MAX_RECORD_BYTES = 1_000_000, MAX_MESSAGE_BYTES + 1_000_000
# Of recent records over all partitions. Those kept decoded take about eight times their stored size.
KEPT_RECORD_BYTES, KEPT_ENCODED_BYTES = 24_000_000, 64_000_000


def _as_seconds(given: Any) -> Any:
    """A variable is always text, so a bare number is read as seconds."""
    return given if re.fullmatch(r"[\d.]+", str(given)) else as_seconds(given)


Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_as_seconds)]


class BusSettings(BaseSettings):
    """How to reach Kafka. `partitions`, `replication` and `erase_within` shape topics that are created."""

    model_config = SettingsConfigDict(
        env_prefix="SLATEPACE_", env_ignore_empty=True, hide_input_in_errors=True, frozen=True
    )

    broker: str = "127.0.0.1:9092"
    prefix: str = Field("slatepace", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")
    partitions: int | None = Field(None, ge=1, le=1024)
    replication: int | None = Field(None, ge=1)
    erase_within: Annotated[Seconds, Field(ge=8)] = 8 * DAY
    max_message_bytes: int = Field(MAX_RECORD_BYTES, ge=MIN_RECORD_BYTES, le=MAX_RECORD_BYTES)
    connect_timeout: Seconds = 10

    tls: bool | None = None
    tls_ca_file: FilePath | None = None
    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None
    tls_key_password: SecretStr | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None

    @model_validator(mode="after")
    def _can_connect(self) -> Self:
        # The address is not quoted back, in case it holds a password.
        if not all(re.fullmatch(ADDRESS, server) for server in self.servers):
            raise ValueError("broker: should be HOST:PORT, or several with commas between them")
        if (self.sasl_username is None) != (self.sasl_password is None):
            raise ValueError("SASL needs both SLATEPACE_SASL_USERNAME and SLATEPACE_SASL_PASSWORD")
        return self

    @classmethod
    def read(cls, **flags: Any) -> Self:
        """The environment, overridden by the flags that are not None."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            raise SettingsError(f"settings: {describe(error)}") from None

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.broker.split(",")]

    @property
    def group(self) -> str:
        return f"{self.prefix}.workers"

    def topic(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    def name_of(self, topic: str) -> str:
        return topic.removeprefix(f"{self.prefix}.")

    def ssl_context(self) -> ssl.SSLContext | None:
        """A certificate or a password turns TLS on, unless `tls` is set to false."""
        implied = self.tls_ca_file or self.tls_cert_file or self.sasl_username
        if not (implied if self.tls is None else self.tls):
            return None
        try:
            context = ssl.create_default_context(cafile=self.tls_ca_file)
            if self.tls_cert_file:
                password = self.tls_key_password.get_secret_value() if self.tls_key_password else ""
                context.load_cert_chain(self.tls_cert_file, self.tls_key_file, password)
        except ssl.SSLError as error:
            raise SettingsError(f"settings: the TLS files cannot be read: {error}") from None
        return context

    def connection(self) -> dict[str, Any]:
        """Keyword arguments that kafka-python and aiokafka both take."""
        context = self.ssl_context()
        protocol = "SSL" if context else "PLAINTEXT"
        options = {"bootstrap_servers": self.servers, "security_protocol": protocol, "ssl_context": context}
        if self.sasl_password is None:
            return options
        return options | {
            "security_protocol": f"SASL_{protocol}",
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.sasl_username,
            "sasl_plain_password": self.sasl_password.get_secret_value(),
        }


class WorkerSettings(BusSettings):
    """How a worker runs. docs/operations.md describes each field."""

    data_dir: Path = Path("slatepace-data")
    model: str | None = None
    device: str = "cpu"
    listen: str | None = Field(None, pattern=r"^([\w.-]+:)?\d{1,5}$")
    build_fronts: bool = True
    checkpoint_every: Seconds = 5
    stale_after: Seconds = 30
    expire_after: Seconds = 365 * DAY
    session_timeout: Seconds = 15
    accept_loss_of: str = ""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
