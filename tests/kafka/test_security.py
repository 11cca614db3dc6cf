import pytest
from kafka.admin import UserScramCredentialUpsertion

from slatepace.schemas.errors import BrokerError
from slatepace.streams.kafka.client import Client
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.topics import administering
from support import workload
from support.cluster import Bus


@pytest.fixture(scope="module")
def ways(broker, secure):
    with administering(BusSettings(broker=broker.address)) as admin:
        user = UserScramCredentialUpsertion("team", "SCRAM-SHA-512", secure.password, iterations=4096)
        admin.alter_user_scram_credentials([user])
    trust = {"tls_ca_file": secure.folder / "ca.pem"}
    login = trust | {"sasl_username": "team", "sasl_password": secure.password}
    return {
        "plain": (secure.sasl, login),
        "scram": (secure.sasl, login | {"sasl_mechanism": "SCRAM-SHA-512"}),
        "certificate": (secure.mutual, trust | {"tls_cert_file": secure.folder / "client.pem"}),
    }


@pytest.mark.parametrize("way", ["plain", "scram", "certificate"])
def test_a_worker_and_its_clients_work_over_tls(ways, way, secure, tmp_path):
    address, settings = ways[way]
    with Bus(address, tmp_path, **settings) as bus:
        worker = bus.worker(log_level="debug", build_fronts=False)
        output = bus.run(
            "send", "items", workload.write_lines(tmp_path / "i.jsonl", workload.items(20)), "--wait"
        )
        assert len(bus.client.recommend({"request_id": "r", "user_id": "u"}).items) == 10
        metrics = worker.get("/metrics")[1]
        assert worker.stop() == 0
    said = output + metrics + worker.text()
    assert "ready" in said
    assert secure.password not in said


@pytest.mark.parametrize(
    ("way", "change", "cause"),
    [
        ("plain", {"sasl_password": "not-the-password"}, "[Aa]uthentication failed"),
        ("plain", {"tls_ca_file": None}, "certificate"),
        ("certificate", {"tls_cert_file": None}, ""),
    ],
    ids=["wrong password", "unknown authority", "no client certificate"],
)
def test_a_refused_connection_is_a_plain_error(ways, way, change, cause, caplog):
    address, settings = ways[way]
    with pytest.raises(BrokerError, match=f"Kafka at {address}.*{cause}") as refusal:
        Client(BusSettings(broker=address, connect_timeout=4, **settings | change))
    assert "not-the-password" not in str(refusal.value) + caplog.text
