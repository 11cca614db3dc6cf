"""The topics: the settings that Slatepace's promises rest on, and creating and checking them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple, TypeVar

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

from slatepace.agents.router import PARTITIONS
from slatepace.schemas.errors import BrokerError
from slatepace.streams.kafka.settings import MAX_RECORD_BYTES, MIN_RECORD_BYTES, BusSettings

log = logging.getLogger(__name__)

C = TypeVar("C")

# Shares of `erase_within`. The rest is slack for the broker's cleaner and the workers' own compaction.
RETENTION_SHARE, STEP_SHARE = 3 / 4, 1 / 8
# Tried in turn where a cluster refuses a larger limit.
SMALLER_LIMITS = (8 * 2**20, 2 * 2**20)
CONFIG_REFUSALS = (errors.PolicyViolationError.errno, errors.InvalidConfigurationError.errno)


class TopicSpec(NamedTuple):
    """What a topic must be like. A `personal` one holds users' data, which must leave it in time."""

    compacted: bool
    partitioned: bool
    personal: bool


LOG = TopicSpec(compacted=False, partitioned=True, personal=True)
# Compaction would refuse a message without a key. The checked topics keep what was accepted.
CATALOGUE_INPUT = TopicSpec(compacted=False, partitioned=False, personal=False)
SHARED = TopicSpec(compacted=True, partitioned=False, personal=False)
TOPICS = {
    "events": LOG,
    "requests": LOG,
    "items": CATALOGUE_INPUT,
    "item-updates": CATALOGUE_INPUT,
    "policy": CATALOGUE_INPUT,
    "fronts": SHARED,
    "recommendations": LOG,
    "pacing": LOG,
    "dead-letters": LOG._replace(partitioned=False),
    "inbox": LOG,
    "changelog": LOG._replace(compacted=True),
    "checked-items": SHARED,
    "checked-policy": SHARED,
    "sums": SHARED,
    "layout": SHARED,
}
INPUTS = ("items", "item-updates", "policy", "events", "requests")
PUBLIC = (*INPUTS, "fronts", "recommendations", "pacing", "dead-letters")
STATE = ("inbox", "changelog", "checked-items", "checked-policy", "sums")
# Their times decide what is stale, repeated or forgotten, so no sender's clock may set them.
TIMED_BY_BROKER = ("events", "requests", "inbox")


class Topic(NamedTuple):
    """A topic as the cluster has it. One that is deleted and made again gets a new id."""

    id: str
    partitions: int
    is_readable: bool


@contextmanager
def plain_errors(settings: BusSettings) -> Iterator[None]:
    """Turns kafka-python's errors into `BrokerError`."""
    try:
        yield
    except errors.KafkaError as error:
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
    except errors.KafkaError as error:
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


def find_topics(admin: KafkaAdminClient, settings: BusSettings) -> dict[str, Topic | None]:
    """The topics that exist, by their short names; None for one that this principal may not describe."""
    found: dict[str, Topic | None] = {}
    for topic in admin.describe_topics([settings.topic(name) for name in TOPICS]):
        name, error = settings.name_of(topic["name"]), errors.for_code(topic["error_code"])
        if error is errors.NoError:
            is_readable = "READ" in (topic.get("authorized_operations") or ["READ"])
            found[name] = Topic(str(topic.get("topic_id")), len(topic["partitions"]), is_readable)
        elif error is errors.TopicAuthorizationFailedError:
            found[name] = None
        elif error is not errors.UnknownTopicOrPartitionError:
            raise error(topic["name"])
    return found


def need_topic(found: Mapping[str, Topic | None], name: str, settings: BusSettings) -> Topic:
    """Raises `BrokerError` if the topic is missing or hidden."""
    if name not in found:
        raise BrokerError(f"there is no topic {settings.topic(name)} at {settings.broker}; check the prefix")
    if (topic := found[name]) is None:
        raise BrokerError(f"no ACL lets this principal use topic {settings.topic(name)}")
    return topic


def longest_waits(spec: TopicSpec, erase_within: float) -> dict[str, int]:
    """The settings that bound how long replaced or expired bytes stay on the broker."""
    step = int(erase_within * STEP_SHARE * 1000)
    if spec.compacted:
        return {"segment.ms": step, "max.compaction.lag.ms": step, "delete.retention.ms": 2 * step}
    return {"segment.ms": step, "retention.ms": int(erase_within * RETENTION_SHARE * 1000)}


def _wanted_config(name: str, settings: BusSettings) -> dict[str, Any]:
    spec = TOPICS[name]
    config: dict[str, Any] = {
        "cleanup.policy": "compact" if spec.compacted else "delete",
        "message.timestamp.type": "LogAppendTime",
        "max.message.bytes": settings.max_message_bytes,
    }
    if spec is CATALOGUE_INPUT:
        # A catalogue or a ban must wait for the first worker, however long that takes.
        return config | {"retention.ms": -1, "retention.bytes": 4 * 2**30}
    # The newest segment is never compacted, and a starting worker has to read all of it.
    sizes = {"segment.bytes": 64 * 2**20} if spec.compacted else {}
    return config | longest_waits(spec, settings.erase_within) | sizes


def create_topics(
    admin: KafkaAdminClient,
    settings: BusSettings,
    names: Iterable[str] = TOPICS,
    partitions: int | None = None,
) -> dict[str, Topic | None]:
    """Creates those of `names` that are missing, and returns all. Several processes may do so at once."""
    found = find_topics(admin, settings)
    if not (missing := [name for name in names if name not in found]):
        return found
    paired = found.get("inbox") or found.get("changelog")
    count = paired.partitions if paired else partitions or settings.partitions or PARTITIONS

    def create(configs: Mapping[str, Mapping[str, Any]], validate_only: bool = False) -> list[dict[str, Any]]:
        """The refusals."""
        topics = {
            settings.topic(name): {
                "num_partitions": count if TOPICS[name].partitioned else 1,
                "replication_factor": settings.replication or -1,
                "configs": {key: str(value) for key, value in config.items()},
            }
            for name, config in configs.items()
        }
        outcomes = admin.create_topics(topics, validate_only=validate_only, raise_errors=False)["topics"]
        return [
            each for each in outcomes if each["error_code"] not in (0, errors.TopicAlreadyExistsError.errno)
        ]

    for refusal in create({name: _wanted_config(name, settings) for name in missing}):
        name, refusals = settings.name_of(refusal["name"]), [refusal]
        if refusal["error_code"] in CONFIG_REFUSALS:
            config = _allowed_config(
                name, settings, lambda config, name=name: not create({name: config}, True)
            )
            refusals = create({name: config})
        for each in refusals:
            cause = each["error_message"] or errors.for_code(each["error_code"]).__name__
            raise BrokerError(f"topic {each['name']} cannot be created: {cause}")
    admin.wait_for_topics([settings.topic(name) for name in missing], timeout_ms=60_000)
    return find_topics(admin, settings)


def _allowed_config(name: str, settings: BusSettings, allows: Callable[..., bool]) -> dict[str, Any]:
    """As much of the wanted configuration as a managed cluster takes. `check_topics` warns of the rest."""
    wanted = _wanted_config(name, settings)
    config = {"cleanup.policy": wanted.pop("cleanup.policy")}
    for key, value in wanted.items():
        smaller = [size for size in SMALLER_LIMITS if key == "max.message.bytes" and size < value]
        config = next(filter(allows, (config | {key: each} for each in (value, *smaller))), config)
    return config


def _faults(name: str, topic: Topic, config: Mapping[str, str]) -> Iterator[str]:
    spec = TOPICS[name]
    # Compaction would keep only the last of an item's updates.
    is_free = spec is CATALOGUE_INPUT and name != "item-updates"
    required = {} if is_free else {"cleanup.policy": "compact" if spec.compacted else "delete"}
    if name in TIMED_BY_BROKER:
        required["message.timestamp.type"] = "LogAppendTime"
    for key, expected in required.items():
        if config.get(key, expected) != expected:
            yield f"has {key}={config[key]}, expected {expected}"
    if (
        name not in INPUTS
        and (size := int(config.get("max.message.bytes", MIN_RECORD_BYTES))) < MIN_RECORD_BYTES
    ):
        yield f"has max.message.bytes={size}, expected at least {MIN_RECORD_BYTES}"
    if spec is SHARED and topic.partitions != 1:
        yield f"has {topic.partitions} partitions, expected 1"


def check_topics(
    admin: KafkaAdminClient, settings: BusSettings, topics: Mapping[str, Topic]
) -> dict[str, int]:
    """Refuses topics on which a worker would lose state, and returns the largest record that each takes."""
    resources = [ConfigResource("topic", settings.topic(name)) for name in topics]
    described = admin.describe_configs(resources, config_filter="all").get("topic", {})
    faults, limits = [], {}
    for name, topic in topics.items():
        full_name, spec = settings.topic(name), TOPICS[name]
        if not described.get(full_name):
            raise BrokerError(f"the settings of topic {full_name} cannot be read; that needs DescribeConfigs")
        config = {key: entry["value"] for key, entry in described[full_name].items()}
        faults += [f"topic {full_name} {fault}" for fault in _faults(name, topic, config)]
        limits[name] = min(int(config.get("max.message.bytes", MIN_RECORD_BYTES)), settings.max_message_bytes)
        for key, longest in longest_waits(spec, settings.erase_within).items():
            if spec.personal and not 0 <= int(found := config.get(key, -1)) <= longest:
                log.warning(
                    "topic %s has %s=%s; erase_within needs at most %d", full_name, key, found, longest
                )
    if faults:
        raise BrokerError("; ".join(faults))
    if small := [
        f"{settings.topic(name)} {size:,}" for name, size in limits.items() if size < MAX_RECORD_BYTES
    ]:
        log.warning(
            "messages over these sizes are refused, and state is stored in parts: %s", ", ".join(small)
        )
    return limits
