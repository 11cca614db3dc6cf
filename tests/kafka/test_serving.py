"""One worker, as its users meet it."""

import json
import random
import shutil
import subprocess
import textwrap
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from kafka import KafkaProducer

from slatepace.schemas.errors import BrokerError, MessageError
from slatepace.schemas.fields import MAX_CANDIDATES, MAX_MESSAGE_BYTES
from slatepace.schemas.outputs import DeadLetter
from slatepace.streams.kafka.client import Client
from support import workload
from support.cluster import Bus, until
from support.tables import differences, read_state

CATALOGUE = workload.items(200)


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    with Bus(broker.address, tmp_path_factory.mktemp("shop")) as bus:
        bus.worker()
        bus.send("items", CATALOGUE)
        bus.send("policy", [workload.POLICY])
        bus.client.wait(300)
        bus.send("events", workload.events(3000, 100, len(CATALOGUE)))
        bus.client.wait()
        yield bus


def ask(bus, user, **fields):
    return bus.client.recommend({"request_id": f"r{time.time_ns()}", "user_id": user} | fields, timeout=60)


def ids(answer):
    return [item.item_id for item in answer.items]


def new_letters(bus, action):
    before = len(bus.read("dead-letters"))
    action()
    bus.client.wait()
    return [DeadLetter(**letter) for letter in bus.read("dead-letters")[before:]]


def test_a_slate_meets_its_quotas_with_a_pacing_event_for_each_position(shop):
    answer = ask(shop, "u1")
    slate = [item for item in CATALOGUE if item["item_id"] in ids(answer)]
    assert len(slate) == 10
    assert sum("indie" in item["tags"] for item in slate) >= 3
    assert max(Counter(item["author"] for item in slate).values()) <= 2
    shop.client.wait()
    pacing = [step for step in shop.client.tail("pacing") if step.request_id == answer.request_id]
    assert [(step.position, step.item_id) for step in pacing] == list(enumerate(ids(answer), 1))


def test_an_item_comes_and_goes_without_a_restart(shop):
    only_new = {"filter": {"tags": "new"}}
    shop.send("items", [{"item_id": "fresh", "tags": ["new"]}])
    (letter,) = new_letters(shop, lambda: shop.client.send_bytes("items", b"fresh", b'{"item_id": null}'))
    assert letter.source == shop.settings.topic("items")
    assert ids(ask(shop, "u2", **only_new)) == ["fresh"]
    shop.client.remove("items", "fresh")
    shop.client.wait()
    assert ids(ask(shop, "u3", **only_new)) == []
    assert len(shop.read("items")) == len(CATALOGUE)


def test_a_late_older_version_of_an_item_does_not_outlive_the_newer_one(shop):
    def title_after(*versions):
        shop.send(
            "items", [{"item_id": "late", "title": f"v{time}", "updated_at": time} for time in versions]
        )
        shop.client.wait()
        return next((item["title"] for item in shop.read("items") if item["item_id"] == "late"), None)

    assert title_after(5, 3) == "v5"
    assert title_after(4) == "v5"
    shop.client.remove("items", "late")
    assert title_after(2, 5) is None
    assert title_after(6) == "v6"
    shop.client.remove("items", "late")


def test_a_new_policy_takes_effect_and_a_bad_one_leaves_it_in_force(shop, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text(
        'name = "shelf"\nversion = "2"\n[[quota]]\nname = "all"\nmatch = {tags = "indie"}\nmin_share = 1'
    )
    assert "applied" in shop.run("send", "policy", policy, "--wait")
    bad = b'{"name": "shelf", "version": "3", "relevance_budgte": 0}'
    (letter,) = new_letters(shop, lambda: shop.client.send_bytes("policy", b"shelf", bad))
    assert "relevance_budgte" in letter.reason
    answer = ask(shop, "u4", surface="shelf")
    assert answer.policy_version == "2"
    assert all(int(item[1:]) % 7 == 3 for item in ids(answer))
    assert {policy["version"] for policy in shop.read("policy")} == {"first", "2"}


def malformed(rng, number):
    event = {"user_id": "u1", "item_id": "i1", "type": "click", "timestamp": 1e9}
    request = {"request_id": f"bad{number}", "user_id": "u1"}
    return rng.choice(
        [
            ("events", b"not JSON"),
            ("events", b'{"user_id": "\xff\xfe"}'),
            ("events", rng.randbytes(50)),
            ("events", b"null"),
            ("events", b""),
            ("events", None),
            ("events", b"[" * 100_000),
            ("events", json.dumps(event | {"timestamp": 10**400}).encode()),
            ("events", json.dumps(event | {"dwell_ms": float("inf")}).encode()),
            ("events", json.dumps(event | {"timestamp": time.time() + 1e8}).encode()),
            ("requests", b'{"filter":' * 5000 + b"1" + b"}" * 5000),
            ("requests", json.dumps(request | {"k": 10**30}).encode()),
            ("requests", json.dumps(request | {"user_id": "\ud800"}).encode()),
            ("requests", None),
            ("items", b"[1, 2]"),
            ("policy", b'{"quota": 9' + b"9" * 5000 + b"}"),
        ]
    )


def test_a_thousand_malformed_messages_are_dead_letters_and_the_rest_are_served(shop):
    rng = random.Random(0)
    bad = [malformed(rng, number) for number in range(998)]
    padded = {"request_id": "big", "user_id": "u1", "padding": "x" * MAX_MESSAGE_BYTES}
    crowded = {"request_id": "many", "user_id": "u1", "candidates": list(range(MAX_CANDIDATES + 1))}
    bad[500:500] = [("requests", json.dumps(request).encode()) for request in (padded, crowded)]

    def send_all():
        for number, (topic, payload) in enumerate(bad):
            shop.client.send_bytes(topic, b"key", payload)
            good = {"request_id": f"good{number}", "user_id": "u5", "k": 2}
            shop.client.send_bytes("requests", b"key", json.dumps(good).encode())

    letters = new_letters(shop, send_all)
    assert Counter((letter.source, letter.payload()) for letter in letters) == Counter(
        (shop.settings.topic(topic), (payload or b"")[:64_000]) for topic, payload in bad
    )
    assert len({(letter.source, letter.partition, letter.offset) for letter in letters}) == 1000
    answered = {answer["request_id"] for answer in shop.read("recommendations")}
    assert answered >= {f"good{number}" for number in range(1000)}
    assert shop.workers[0].metric("slatepace_dead_letters_total") >= 1000


def test_the_largest_request_is_served(shop):
    candidates = [{"item_id": f"c{number}", "score": number} for number in range(MAX_CANDIDATES)]
    best, second = f"c{MAX_CANDIDATES - 1}", f"c{MAX_CANDIDATES - 2}"
    # A long request is routed without being checked, and must still reach its user's partition.
    shop.send("events", [{"user_id": 6, "item_id": best, "type": "dislike", "timestamp": time.time()}])
    shop.client.wait()
    request = {"request_id": "largest", "user_id": 6, "candidates": candidates}
    shop.client.send_bytes("requests", None, json.dumps(request).encode())
    shop.client.wait()
    (answer,) = (answer for answer in shop.client.tail("recommendations") if answer.request_id == "largest")
    assert ids(answer)[0] == second
    with pytest.raises(MessageError, match="k: Input should be less than or equal to 200"):
        ask(shop, "u6", k=201)


def test_long_requests_take_little_room_in_the_inbox_and_are_read_back_from_it(broker, bus):
    first = bus.worker(checkpoint_every=600).ready()
    scores = random.Random(0).sample(range(10_000), 10_000)
    candidates = [{"item_id": f"i{number}", "score": score} for number, score in enumerate(scores)]
    best = ids(ask(bus, "u1", candidates=candidates))
    assert best == [f"i{scores.index(score)}" for score in range(9999, 9989, -1)]
    logs = (broker.folder / "data").glob(f"{bus.settings.topic('inbox')}-*/*.log")
    assert 0 < sum(log.stat().st_size for log in logs) < len(json.dumps(candidates)) / 3
    # Once routed for good, the request can reach the next worker only by a fetch from the inbox.
    bus.client._drain(("requests",), 60)
    first.kill()
    bus.worker().ready()
    until(lambda: len(bus.read("recommendations")) > 1)
    assert [item["item_id"] for item in bus.read("recommendations")[-1]["items"]] == best


def test_a_dead_letter_can_be_put_right_and_sent_again(shop, tmp_path):
    since = time.time()
    wrong = b'{"request_id": "mended", "user_id": "u7", "k": 0}'
    new_letters(shop, lambda: shop.client.send_bytes("requests", None, wrong))
    letters = tmp_path / "letters.jsonl"
    letters.write_text(shop.run("tail", "dead-letters", "--since", since))
    assert "Letter 1 was not sent: k:" in shop.run("resend", letters, status=1)
    letters.write_text(letters.read_text().replace(": 0}", ": 3}"))
    assert "Sent 1 of 1" in shop.run("resend", letters, "--wait")
    (answer,) = (answer for answer in shop.client.tail("recommendations", since))
    assert (answer.request_id, len(answer.items)) == ("mended", 3)


def test_send_reads_a_pipe_and_counts_its_bad_lines(shop):
    lines = '{"request_id": "piped", "user_id": 8}\nnonsense\n'
    output = shop.run("send", "requests", "-", "--wait", stdin=lines)
    assert "Sent 1 to" in output
    assert "line 2" in output
    assert shop.read("dead-letters")[-1]["original"] == "nonsense"
    assert "piped" in {answer["request_id"] for answer in shop.read("recommendations")}
    assert "no line could be used" in shop.run("send", "events", "-", stdin="nonsense\n", status=2)


def test_explain_names_each_item_and_the_quota(shop):
    answer = ask(shop, "u9")
    shop.client.wait()
    text = shop.run("explain", answer.request_id)
    assert all(f"Title {item[1:]}" in text for item in ids(answer))
    assert "indie" in text
    assert "no answer to the request 'unheard'" in shop.run("explain", "unheard", status=2)


def test_every_producer_ends_in_the_same_state(broker, shop):
    log = workload.events(300, 3, len(CATALOGUE), seed=1)
    dislikes = [
        log[-1] | {"event_id": f"d{number}", "user_id": "u0", "item_id": f"i{number}", "type": "dislike"}
        for number in range(len(CATALOGUE) - 40)
    ]
    topic = shop.settings.topic("events")

    def python(pairs, keyed):
        for key, value in pairs:
            shop.client.send_bytes("events", key if keyed else None, value)

    def lines(pairs, keyed):
        return b"".join((key + b"\t" if keyed else b"") + value + b"\n" for key, value in pairs)

    def kcat(pairs, keyed):
        spread = ["-K", "\t"] if keyed else ["-X", "sticky.partitioning.linger.ms=0"]
        command = ["kcat", "-P", "-b", broker.address, "-t", topic, *spread]
        subprocess.run(command, input=lines(pairs, keyed), check=True)

    def java(pairs, keyed):
        spread = ["--reader-property", "parse.key=true"] if keyed else ["--batch-size", "1024"]
        broker.script("produce", "--topic", topic, *spread, stdin=lines(pairs, keyed))

    if not shutil.which("kcat"):
        pytest.skip("needs kcat")
    senders = {f"{send.__name__}-{keyed}": (send, keyed) for send in (python, kcat, java) for keyed in (0, 1)}
    for name, (send, keyed) in senders.items():
        renamed = [event | {"user_id": f"{name}-{event['user_id']}"} for event in log + dislikes]
        send([(event["user_id"].encode(), json.dumps(event).encode()) for event in renamed], keyed)
    shop.client.wait()

    users = read_state(shop.stores())["users"]
    expected = workload.replayed_state(CATALOGUE, log + dislikes)["users"]
    for name in senders:
        theirs = {user: users[f"{name}-{user}"] | {"user_id": user} for user in expected}
        assert differences(theirs, expected) == [], name
        assert not set(ids(ask(shop, f"{name}-u0"))) & {event["item_id"] for event in dislikes}


def test_an_aborted_transaction_counts_for_nothing(broker, shop):
    producer = KafkaProducer(bootstrap_servers=broker.address, transactional_id="till")
    producer.init_transactions()
    for user, end in (("paid", producer.commit_transaction), ("unpaid", producer.abort_transaction)):
        producer.begin_transaction()
        event = {"user_id": user, "item_id": "i1", "type": "purchase", "timestamp": time.time()}
        producer.send(shop.settings.topic("events"), json.dumps(event).encode()).get()
        end()
    producer.close()
    shop.client.wait()
    assert {"paid", "unpaid"} & set(read_state(shop.stores())["users"]) == {"paid"}


def test_lag_counts_what_waits_behind_an_open_transaction(broker, shop):
    def lag():
        return shop.workers[0].metric("slatepace_lag_records", topic="events")

    with closing(KafkaProducer(bootstrap_servers=broker.address, transactional_id="slow")) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        for _ in range(7):
            producer.send(shop.settings.topic("events"), b"{}", partition=0)
        until(lambda: lag() == 7, 30)
        producer.abort_transaction()
    until(lambda: lag() == 0, 30)


def test_items_need_no_key_unless_they_are_withdrawals(shop):
    def send(*records):
        return new_letters(shop, lambda: [shop.client.send_bytes("items", *record) for record in records])

    (letter,) = send((None, b'{"item_id": "keyless", "tags": ["keyless"]}'), (b"\xff", None))
    assert "needs the item's id" in letter.reason
    assert ids(ask(shop, "u11", filter={"tags": "keyless"})) == ["keyless"]
    (letter,) = send((None, b'{"item_id": "keyless", "updated_at": "2072-01-01"}'), (b"keyless", None))
    assert "updated_at" in letter.reason


def test_threads_share_a_client_and_each_gets_its_own_answer_or_error(shop):
    def call(number):
        shop.client.send(
            "events", {"user_id": None, "item_id": "i1", "type": "view", "timestamp": time.time()}
        )
        shop.client.flush()
        # Only a worker can tell that a time is too far ahead.
        ahead = {"timestamp": time.time() + 3600 * number} if number % 4 == 3 else {}
        request = {"request_id": f"t{number}", "user_id": f"t{number % 5}", "k": 1 + number % 7} | ahead
        try:
            answer = shop.client.recommend(request, timeout=60)
        except MessageError as error:
            return str(error).partition(" hours in the future")[0]
        return answer.request_id, len(answer.items)

    with ThreadPoolExecutor(24) as threads:
        assert list(threads.map(call, range(96))) == [
            f"request 't{n}' was refused: timestamp: {n}.0" if n % 4 == 3 else (f"t{n}", 1 + n % 7)
            for n in range(96)
        ]


def test_a_refused_message_is_reported_to_the_thread_that_sent_it(shop):
    with Client(shop.settings) as client, ThreadPoolExecutor(1) as other:
        # A compacted topic takes no record without a key.
        other.submit(client.send_bytes, "fronts", None, b"{}").result()
        for flush in (client.flush, lambda: other.submit(client.flush).result()):
            with pytest.raises(BrokerError):
                flush()


def test_the_clients_example_runs(bus, monkeypatch):
    bus.worker(build_fronts=False)
    for name in ("SLATEPACE_BROKER", "SLATEPACE_PREFIX"):
        monkeypatch.setenv(name, bus.env[name])
    exec(textwrap.dedent(Client.__doc__.partition("::")[2]), {"Client": Client})
    bus.client.wait()
    assert ([item["item_id"] for item in bus.read("items")], read_state(bus.stores())["users"]) == (["b"], {})


def test_the_listener_is_on_loopback_and_has_only_probes_and_metrics(shop):
    worker = shop.workers[0]
    listening = [
        c.laddr for c in psutil.Process(worker.process.pid).net_connections() if c.status == "LISTEN"
    ]
    assert listening == [("127.0.0.1", worker.port)]
    assert [worker.get(path)[0] for path in ("/healthz", "/readyz", "/table/", "/")] == [200, 200, 404, 404]
    met = worker.metric("slatepace_quota_outcomes_total", quota="indie", met="true")
    ask(shop, "u10")
    until(lambda: worker.metric("slatepace_quota_outcomes_total", quota="indie", met="true") == met + 1, 5)
    assert worker.metric("slatepace_quota_matching_items", quota="indie") == 29
    assert len(worker.log()) == len(worker.text().splitlines())


def test_two_workers_cannot_share_a_data_directory(shop):
    assert "its own --data-dir" in shop.run("worker", "--data-dir", shop.workers[0].folder, status=2)
