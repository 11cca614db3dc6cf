"""Workers and clients under exactly the ACLs that the manual lists."""

import re

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from slatepace.streams.kafka.client import Client
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.topics import administering
from support import workload
from support.cluster import until
from support.tables import read_state

RESOURCES = {"Topic": "TOPIC", "Group": "GROUP", "TransactionalId": "TRANSACTIONAL_ID"}


@pytest.fixture
def grant(root, bus):
    """Gives a principal the manual's rows for one role, and no others."""
    rows = re.findall(
        r"(?m)^\| ([^|]+) \| (\w+) \| (\w+) \| (`.*) \|$", (root / "docs" / "topics.md").read_text()
    )

    def grant(principal, role, without=None):
        acls = []
        for who, operation, resource, names in rows:
            if who == role and resource != without:
                operation = re.sub(r"\B([A-Z])", r"_\1", operation).upper()
                for name in re.findall(r"`([^`]+)`", names):
                    full_name, kind = (
                        bus.settings.topic(name.rstrip("*")),
                        "PREFIXED" if name == "*" else "LITERAL",
                    )
                    pattern = ResourcePattern(
                        ResourceType[RESOURCES[resource]], full_name, ACLResourcePatternType[kind]
                    )
                    acls.append(
                        ACL(
                            f"User:{principal}",
                            "*",
                            ACLOperation[operation],
                            ACLPermissionType.ALLOW,
                            pattern,
                        )
                    )
        with administering(bus.settings) as admin:
            assert acls
            assert not admin.create_acls(acls)["failed"]

    return grant


def login(secure, user):
    trust = {"broker": secure.sasl, "tls_ca_file": secure.folder / "ca.pem"}
    return trust | {"sasl_username": user, "sasl_password": secure.password}


def test_the_documented_acls_are_enough(bus, secure, grant):
    grant("worker", "a worker")
    worker = bus.worker(**login(secure, "worker"))
    grant("client", "sending")
    with Client(BusSettings(prefix=bus.settings.prefix, **login(secure, "client"))) as client:
        for topic, messages in (("items", workload.items(50)), ("events", workload.events(2000, 40, 50))):
            for message in messages:
                client.send(topic, message)
        client.send("policy", workload.POLICY)
        client.send_bytes("events", None, b"not JSON")
        grant("client", "waiting")
        worker.ready()
        client.wait()
        grant("client", "`recommend`")
        until(lambda: worker.is_ready() and bus.read("fronts"), 240)
        assert len(client.recommend({"request_id": "r", "user_id": "u1"}).items) == 10
        grant("client", "`forget`")
        client.wait()
        client.forget("u1")
        client.wait()
    assert len(read_state(bus.stores())["users"]) == 39
    assert bus.read("pacing") and bus.read("dead-letters")
    assert worker.stop() == 0


@pytest.mark.parametrize("missing", ["Group", "TransactionalId"])
def test_a_missing_acl_stops_the_worker_and_is_named(bus, secure, grant, missing):
    grant("worker", "a worker", without=missing)
    failure = bus.worker(**login(secure, "worker")).failure()
    assert re.search(f"{missing}Authorization.*{bus.settings.prefix}", failure)
