import shutil
from types import SimpleNamespace

import pytest
import trustme
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from support.cluster import Broker, Bus, free_port

PASSWORD = "hunter2-of-the-tests"
# Only the first may do anything without an ACL.
USERS = ("team", "worker", "client")
# Erasure is tested in seconds, so the broker has to tidy up as often.
PROMPT_CLEANING = [
    "log.cleaner.backoff.ms=500",
    "log.initial.task.delay.ms=0",
    "log.retention.check.interval.ms=500",
    "log.segment.delete.delay.ms=0",
]


def pytest_collection_modifyitems(items):
    for item in items:
        if "java" in item.fixturenames:
            item.add_marker(pytest.mark.kafka)


@pytest.fixture(scope="session")
def secure(tmp_path_factory):
    """A throwaway authority, and what is needed to reach the broker's two secure listeners."""
    folder = tmp_path_factory.mktemp("certificates")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, identity in (("broker", "127.0.0.1"), ("client", "client")):
        issued = authority.issue_cert(identity)
        # Java reads only PKCS #8.
        key = load_pem_private_key(issued.private_key_pem.bytes(), None)
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        (folder / f"{name}.pem").write_bytes(pem + issued.cert_chain_pems[0].bytes())
    sasl, mutual = (f"127.0.0.1:{free_port()}" for _ in range(2))
    return SimpleNamespace(folder=folder, sasl=sasl, mutual=mutual, password=PASSWORD)


def secure_listeners(broker, secure):
    controller = f"127.0.0.1:{broker.env['KAFKA_CONTROLLER_PORT']}"
    login = "listener.name.sasl_ssl.{}.sasl.jaas.config=org.apache.kafka.common.security.{} required {};"
    return [
        f"listeners=PLAINTEXT://{broker.address},CONTROLLER://{controller},"
        f"SASL_SSL://{secure.sasl},SSL://{secure.mutual}",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
        login.format(
            "plain", "plain.PlainLoginModule", " ".join(f'user_{name}="{PASSWORD}"' for name in USERS)
        ),
        login.format("scram-sha-512", "scram.ScramLoginModule", ""),
        "listener.name.ssl.ssl.client.auth=required",
        "ssl.principal.mapping.rules=RULE:^.*$/team/",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS;User:team",
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={secure.folder / 'broker.pem'}",
        "ssl.truststore.type=PEM",
        f"ssl.truststore.location={secure.folder / 'ca.pem'}",
    ]


@pytest.fixture(scope="session")
def java():
    if missing := [program for program in ("java", "mvn") if not shutil.which(program)]:
        pytest.skip(f"a real Kafka broker needs {' and '.join(missing)}")


@pytest.fixture(scope="session")
def broker(java, tmp_path_factory, secure):
    broker = Broker(tmp_path_factory.mktemp("kafka"), *PROMPT_CLEANING)
    broker.config += secure_listeners(broker, secure)
    with broker:
        yield broker


@pytest.fixture
def bus(broker, tmp_path):
    with Bus(broker.address, tmp_path, session_timeout=3) as bus:
        yield bus
