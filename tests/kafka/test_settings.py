import pytest

from slatepace.schemas.errors import SettingsError
from slatepace.streams.kafka.settings import BusSettings, WorkerSettings


def test_flags_override_the_environment(monkeypatch):
    monkeypatch.setenv("SLATEPACE_BROKER", "one:1, two:2")
    monkeypatch.setenv("SLATEPACE_PREFIX", "shop")
    monkeypatch.setenv("SLATEPACE_STALE_AFTER", "2m")
    monkeypatch.setenv("SLATEPACE_CHECKPOINT_EVERY", "0.5")
    settings = WorkerSettings.read(prefix="news", broker=None)
    assert settings.servers == ["one:1", "two:2"]
    assert settings.topic("events") == "news.events"
    assert (settings.stale_after, settings.checkpoint_every) == (120, 0.5)


@pytest.mark.parametrize(
    ("given", "protocol"),
    [
        ({}, "PLAINTEXT"),
        ({"tls": True}, "SSL"),
        ({"sasl_username": "team", "sasl_password": "secret"}, "SASL_SSL"),
        ({"sasl_username": "team", "sasl_password": "secret", "tls": False}, "SASL_PLAINTEXT"),
    ],
)
def test_a_password_goes_in_the_clear_only_when_told_to(given, protocol):
    settings = BusSettings(**given)
    assert settings.connection()["security_protocol"] == protocol
    assert "secret" not in repr(settings) + settings.model_dump_json()


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"broker": "kafka://team:secret@host:9092"}, "HOST:PORT"),
        ({"broker": "host"}, "HOST:PORT"),
        ({"sasl_password": "secret"}, "SLATEPACE_SASL_USERNAME"),
        ({"prefix": "../up"}, "prefix"),
        ({"erase_within": "soon"}, "erase_within"),
        ({"tls_ca_file": "missing.pem"}, "tls_ca_file"),
        ({"partitons": 4}, "partitons: unknown key"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_quoted(given, named):
    with pytest.raises(SettingsError, match=named) as refusal:
        BusSettings.read(**given)
    assert "secret" not in str(refusal.value)
