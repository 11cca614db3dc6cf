import pytest
from kafka.admin import ConfigResource

from slatepace.schemas.errors import BrokerError
from slatepace.streams.kafka.layout import prepare_layout
from slatepace.streams.kafka.settings import WorkerSettings
from slatepace.streams.kafka.topics import administering
from support.cluster import free_port


@pytest.fixture
def settings(broker, request):
    return WorkerSettings(
        broker=broker.address, prefix=request.node.name.translate(str.maketrans("[]", "--"))
    )


def prepare(settings, **existing):
    with administering(settings) as admin:
        if existing:
            topics = {settings.topic(name): options for name, options in existing.items()}
            admin.create_topics(topics, wait_for_metadata=True)
    return prepare_layout(settings)


def config(settings, name):
    with administering(settings) as admin:
        found = admin.describe_configs([ConfigResource("topic", settings.topic(name))], config_filter="all")
    return {key: entry["value"] for key, entry in found["topic"][settings.topic(name)].items()}


def test_new_topics_follow_the_design(settings, caplog):
    layout = prepare(settings.model_copy(update={"partitions": 3}))
    assert [layout.partitions[name] for name in ("events", "inbox", "changelog", "items")] == [3, 3, 3, 1]
    for name in ("checked-items", "checked-policy", "fronts", "changelog"):
        assert config(settings, name)["cleanup.policy"] == "compact"
    events = config(settings, "events")
    assert events["message.timestamp.type"] == "LogAppendTime"
    assert int(events["retention.ms"]) + int(events["segment.ms"]) == 7 * 86_400_000
    assert prepare(settings) == layout
    assert "erase_within" not in caplog.text


@pytest.mark.parametrize(
    ("existing", "complaint"),
    [
        ({"sums": {}}, r"sums has cleanup.policy=delete, expected compact"),
        ({"events": {}}, r"events has message.timestamp.type=CreateTime, expected LogAppendTime"),
        ({"pacing": {"configs": {"max.message.bytes": "9000"}}}, "bytes=9000, expected at least 1000000"),
        ({"sums": {"num_partitions": 2}}, "sums has 2 partitions, expected 1"),
        (
            {
                "inbox": {"num_partitions": 4, "configs": {"message.timestamp.type": "LogAppendTime"}},
                "changelog": {"num_partitions": 2, "configs": {"cleanup.policy": "compact"}},
            },
            "changelog has 2 partitions, expected 4",
        ),
        ({"changelog": {}}, "inbox is missing"),
    ],
    ids=["compaction", "time", "size", "shared", "partitions", "orphan"],
)
def test_an_unfit_topic_is_refused_with_expected_and_found(settings, existing, complaint):
    with pytest.raises(BrokerError, match=complaint):
        prepare(settings, **existing)


def test_a_teams_own_events_topic_is_used_with_a_warning_about_its_retention(settings, caplog):
    own = {"num_partitions": 5, "configs": {"message.timestamp.type": "LogAppendTime", "retention.ms": "-1"}}
    assert prepare(settings, events=own).partitions["events"] == 5
    assert "events has retention.ms=-1" in caplog.text


def test_too_many_replicas_are_refused(settings):
    with pytest.raises(BrokerError, match=r"cannot be created.*replication factor"):
        prepare(settings.model_copy(update={"replication": 3}))


def test_a_broker_that_is_not_there_is_named():
    settings = WorkerSettings(broker=f"127.0.0.1:{free_port()}", connect_timeout=0.3)
    with pytest.raises(BrokerError, match=f"Kafka at {settings.broker}"):
        prepare(settings)
