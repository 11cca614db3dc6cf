"""The topics, and the settings on them that Slatepace's promises rest on."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple, TypeVar

from kafka.admin import ConfigResource
from kafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from kafka import KafkaAdminClient
from slatepace.agents.router import PARTITIONS
from slatepace.schemas.errors import BrokerError
from slatepace.schemas.fields import MAX_MESSAGE_BYTES
from slatepace.streams.kafka.settings import BusSettings

log = logging.getLogger(__name__)

C = TypeVar("C")

# Leaves room for the inbox's envelope, and lets a message just over the limit arrive to be dead-lettered.
MAX_RECORD_BYTES = MAX_MESSAGE_BYTES + 1_000_000
# Shares of `erase_within`. The rest is slack for the broker's cleaner and the workers' own compaction.
RETENTION_SHARE, STEP_SHARE = 3 / 4, 1 / 8


class Kind(NamedTuple):
    compacted: bool
    partitioned: bool
    personal: bool


LOG = Kind(compacted=False, partitioned=True, personal=True)
SHARED = Kind(compacted=True, partitioned=False, personal=False)
TOPICS = {
    "events": LOG,
    "requests": LOG,
    "items": SHARED,
    "policy": SHARED,
    "fronts": SHARED,
    "recommendations": LOG,
    "pacing": LOG,
    "dead-letters": LOG._replace(partitioned=False),
    "inbox": LOG,
    "changelog": LOG._replace(compacted=True),
    "checked-items": SHARED,
    "checked-policy": SHARED,
    "sums": SHARED,
}
INPUTS = ("items", "policy", "events", "requests")
PUBLIC = (*INPUTS, "fronts", "recommendations", "pacing", "dead-letters")


@dataclass(frozen=True)
class Layout:
    """What the cluster holds. A topic that is deleted and created again gets a new id."""

    partitions: dict[str, int]
    ids: dict[str, str]


@contextmanager
def plain_errors(settings: BusSettings) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        raise BrokerError(f"Kafka at {settings.broker}: {error}") from None


def connect(kind: Callable[..., C], settings: BusSettings, **options: Any) -> C:
    """A kafka-python client. Only its log tells a wrong password from a broker that is down."""
    complaints = BufferingHandler(capacity=10_000)
    bootstrap_log = logging.getLogger("kafka.net.manager")
    bootstrap_log.addHandler(complaints)
    try:
        return kind(
            **settings.connection(),
            **options,
            client_id="slatepace",
            bootstrap_timeout_ms=int(settings.connect_timeout * 1000),
            reconnect_backoff_max_ms=1000,
        )
    except KafkaError as error:
        logged = (cause for record in complaints.buffer for cause in record.args or ())
        cause = next((cause for cause in logged if isinstance(cause, Exception)), error)
        # A broker hangs up straight after refusing a login, and the client may notice only that.
        hung_up = settings.sasl_password is not None and "disconnected" in str(cause)
        hint = " (as when authentication failed: check the SASL user name and password)" if hung_up else ""
        raise BrokerError(f"cannot connect to Kafka at {settings.broker}: {cause}{hint}") from None
    finally:
        bootstrap_log.removeHandler(complaints)


@contextmanager
def administering(settings: BusSettings) -> Iterator[KafkaAdminClient]:
    with plain_errors(settings), closing(connect(KafkaAdminClient, settings)) as admin:
        yield admin


def required_config(kind: Kind) -> dict[str, str]:
    policy = "compact" if kind.compacted else "delete"
    return {"cleanup.policy": policy, "message.timestamp.type": "LogAppendTime"}


def longest_waits(kind: Kind, erase_within: float) -> dict[str, int]:
    """The settings that bound how long replaced or expired bytes stay on the broker."""
    step = int(erase_within * STEP_SHARE * 1000)
    if kind.compacted:
        return {"segment.ms": step, "max.compaction.lag.ms": step, "delete.retention.ms": 2 * step}
    return {"segment.ms": step, "retention.ms": int(erase_within * RETENTION_SHARE * 1000)}


def _creation(kind: Kind, partitions: int, settings: BusSettings) -> dict[str, Any]:
    sizes = {"max.message.bytes": MAX_RECORD_BYTES}
    if kind.compacted:
        # The newest segment is never compacted, and a starting worker has to read all of it.
        sizes["segment.bytes"] = 64 * 2**20
    config = required_config(kind) | longest_waits(kind, settings.erase_within) | sizes
    return {
        "num_partitions": partitions if kind.partitioned else 1,
        "replication_factor": settings.replication or -1,
        "configs": {key: str(value) for key, value in config.items()},
    }


def find_topics(admin: KafkaAdminClient, settings: BusSettings) -> Layout:
    found = {topic["name"]: topic for topic in admin.describe_topics()}
    ours = {name: found[settings.topic(name)] for name in TOPICS if settings.topic(name) in found}
    return Layout(
        {name: len(topic["partitions"]) for name, topic in ours.items()},
        {name: str(topic["topic_id"]) for name, topic in ours.items()},
    )


def create_topics(admin: KafkaAdminClient, settings: BusSettings) -> Layout:
    """Creates the topics that are missing. Several processes may do so at once."""
    existing = find_topics(admin, settings).partitions
    if "changelog" in existing and "inbox" not in existing:
        raise BrokerError(
            f"topic {settings.topic('inbox')} is missing, but {settings.topic('changelog')} is there and "
            "refers to its offsets; delete the changelog too, or use another prefix"
        )
    partitions = existing.get("inbox") or settings.partitions or PARTITIONS
    missing = {
        settings.topic(name): _creation(kind, partitions, settings)
        for name, kind in TOPICS.items()
        if name not in existing
    }
    if missing:
        for outcome in admin.create_topics(missing, raise_errors=False)["topics"]:
            if outcome["error_code"] not in (0, TopicAlreadyExistsError.errno):
                cause = outcome["error_message"] or for_code(outcome["error_code"]).__name__
                raise BrokerError(f"topic {outcome['name']} cannot be created: {cause}")
        admin.wait_for_topics(list(missing), timeout_ms=60_000)
    return find_topics(admin, settings)


def _faults(name: str, config: dict[str, str], settings: BusSettings) -> Iterator[str]:
    kind, topic = TOPICS[name], settings.topic(name)
    for key, expected in required_config(kind).items():
        if config[key] != expected:
            yield f"topic {topic} has {key}={config[key]}, expected {expected}"
    if name not in INPUTS and (size := int(config["max.message.bytes"])) < MAX_RECORD_BYTES:
        yield f"topic {topic} has max.message.bytes={size}, expected {MAX_RECORD_BYTES}"
    for key, longest in longest_waits(kind, settings.erase_within).items():
        if kind.personal and not 0 <= int(config[key]) <= longest:
            log.warning("topic %s has %s=%s; erase_within needs at most %d", topic, key, config[key], longest)


def check_topics(admin: KafkaAdminClient, settings: BusSettings, layout: Layout) -> None:
    """Refuses topics on which a worker would lose or misplace state."""
    resources = [ConfigResource("topic", settings.topic(name)) for name in TOPICS]
    configs = admin.describe_configs(resources, config_filter="all")["topic"]
    faults: list[str] = []
    for name in TOPICS:
        config = {key: entry["value"] for key, entry in configs[settings.topic(name)].items()}
        faults += _faults(name, config, settings)
    expected = settings.partitions or layout.partitions["inbox"]
    faults += [
        f"topic {settings.topic(name)} has {layout.partitions[name]} partitions, expected {expected}"
        for name in ("inbox", "changelog")
        if layout.partitions[name] != expected
    ]
    if faults:
        raise BrokerError("; ".join(faults))
