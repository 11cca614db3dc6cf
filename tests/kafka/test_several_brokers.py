import pytest

from slatepace.streams.kafka.topics import administering
from support import workload
from support.cluster import Broker, Bus, until
from support.tables import differences, read_state

CATALOGUE = workload.items(200)
REPLICATED = (
    "offsets.topic.replication.factor=3",
    "transaction.state.log.replication.factor=3",
    "min.insync.replicas=2",
    "broker.session.timeout.ms=6000",
)


@pytest.mark.usefixtures("java")
def test_losing_one_of_three_brokers_loses_no_event_or_answer(tmp_path):
    log = [event | {"event_id": None} for event in workload.events(6000, 60, len(CATALOGUE))]
    asked = [{"request_id": f"r{number}", "user_id": f"u{number % 60}"} for number in range(3000)]
    with (
        Broker(tmp_path / "kafka", *REPLICATED) as first,
        first.joined_by(2) as second,
        first.joined_by(3) as third,
        Bus(first.address, tmp_path, replication=3) as bus,
    ):
        worker = bus.worker(build_fronts=False)
        bus.send("items", CATALOGUE)
        bus.send("policy", [workload.POLICY])
        bus.client.wait()
        for number in range(20):
            assert len(bus.client.recommend({"request_id": number, "user_id": f"u{number}"}).items) == 10
        with administering(bus.settings) as admin:
            (offsets,) = admin.describe_topics(["__consumer_offsets"])
        # The group's coordinator is the hardest to lose, but the first is the only controller.
        doomed = second if offsets["partitions"][0]["leader_id"] == 2 else third
        workload.load(first.address, bus.settings.topic("events"), log[:3000])
        workload.load(first.address, bus.settings.topic("requests"), asked)
        until(lambda: worker.metric("slatepace_answers_total") > 100)
        doomed.kill()
        workload.load(first.address, bus.settings.topic("events"), log[3000:])
        bus.client.wait()

        for number in range(20, 40):
            assert len(bus.client.recommend({"request_id": number, "user_id": f"u{number}"}).items) == 10
        answered = {answer["request_id"] for answer in bus.read("recommendations")}
        assert answered >= {request["request_id"] for request in asked}
        assert differences(read_state(bus.stores()), workload.replayed_state(CATALOGUE, log)) == []
