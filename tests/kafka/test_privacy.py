import secrets
import time
from contextlib import suppress

from kafka import TopicPartition
from kafka.structs import OffsetAndMetadata

from slatepace.streams.kafka.topics import administering
from support import workload
from support.cluster import Bus, until
from support.tables import differences, read_state

CATALOGUE = workload.items(50)
ERASE_WITHIN = 16


def users(bus):
    return read_state(bus.stores())["users"]


def files_holding(text, *folders):
    found = set()
    for path in (path for folder in folders for path in folder.rglob("*")):
        # Indexes hold only numbers, and files come and go as they are compacted.
        with suppress(FileNotFoundError):
            if path.is_file() and "index" not in path.suffix and text.encode() in path.read_bytes():
                found.add(path)
    return found


def test_a_forgotten_user_stays_forgotten_when_everything_is_delivered_again(bus):
    log = workload.events(400, 4, len(CATALOGUE))
    worker = bus.worker(build_fronts=False)
    bus.send("items", CATALOGUE)
    bus.client.wait()
    bus.send("events", log)
    bus.client.wait()
    others = {user: state for user, state in users(bus).items() if user != "u1"}
    assert len(others) == 3

    assert "Forgotten: u1" in bus.run("forget", "u1", "--wait")
    assert differences(users(bus), others) == []

    assert worker.stop() == 0
    start = {
        TopicPartition(bus.settings.topic(name), number): OffsetAndMetadata(0, "", -1)
        for name in ("events", "inbox")
        for number in range(8)
    }
    with administering(bus.settings) as admin:
        admin.alter_group_offsets(bus.settings.group, start)
    worker.start()
    bus.send("events", [event | {"event_id": None} for event in log if event["user_id"] == "u1"])
    bus.client.wait()
    assert worker.metric("slatepace_events_total") > 2 * len(log)
    assert differences(users(bus), others) == []

    bus.send("events", [log[0] | {"event_id": "later", "user_id": "u1", "timestamp": time.time() + 1}])
    bus.client.wait()
    assert "u1" in users(bus)


def test_the_bytes_leave_every_disk_within_the_stated_period(broker, tmp_path):
    leaver, stayer = secrets.token_hex(16), secrets.token_hex(16)
    with Bus(broker.address, tmp_path, erase_within=ERASE_WITHIN) as bus:
        worker = bus.worker(build_fronts=False)
        bus.send("items", CATALOGUE)
        bus.client.wait()
        for user in (leaver, stayer):
            bus.send(
                "events", [event | {"user_id": user} for event in workload.events(20, 1, len(CATALOGUE))]
            )
            bus.client.recommend({"request_id": user, "user_id": user})
        bus.client.send_bytes("events", None, leaver.encode())
        bus.client.wait()
        topics = list((broker.folder / "data").glob(f"{bus.settings.prefix}.*"))
        holding = {path.parent.name.rpartition("-")[0] for path in files_holding(leaver, *topics)}
        assert holding == {
            bus.settings.topic(name)
            for name in (
                "events",
                "requests",
                "inbox",
                "changelog",
                "recommendations",
                "pacing",
                "dead-letters",
            )
        }
        assert files_holding(leaver, worker.folder)

        bus.client.forget(leaver)
        bus.client.flush()
        # The broker's checks and a busy machine add seconds, which the real period of days does not feel.
        until(lambda: not files_holding(leaver, worker.folder, *topics), ERASE_WITHIN + 10)
        assert files_holding(stayer, worker.folder)
        assert set(users(bus)) == {stayer}
        assert leaver not in worker.text()


def test_idle_users_expire_and_a_copy_left_behind_is_deleted(broker, tmp_path):
    def copies(worker):
        return len(list(worker.folder.glob("**/*.db")))

    with Bus(broker.address, tmp_path, erase_within=ERASE_WITHIN, expire_after=3) as bus:
        first = bus.worker(build_fronts=False).ready()
        assert copies(first) == 8
        bus.worker(build_fronts=False).ready()
        until(lambda: copies(first) == 4, 30)

        def click(user):
            bus.send("events", [{"user_id": user, "item_id": "i", "type": "click", "timestamp": time.time()}])
            bus.client.wait()
            return set(users(bus))

        assert click("idle") == {"idle"}
        until(lambda: click("busy") == {"busy"}, 30)
