"""Who is let in, and the limits."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from slatepace.schemas.errors import SettingsError
from slatepace.streams import backlog, rank_queue
from slatepace.streams.backend import Overloaded
from slatepace.web import bodies, listener
from slatepace.web.problems import Problem
from slatepace.web.routes import ROUTES
from slatepace.web.settings import ApiSettings
from support.api import SLATEPACE, TOKENS, Served, bearer, eventually

ASK = {"user_id": "ann"}
AS_JSON = {"Content-Type": "application/json"}


def head(length, *more):
    lines = "POST /v1/rank HTTP/1.1", "Host: localhost", "Content-Type: application/json", *more
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


@pytest.mark.parametrize(
    ("address", "env", "named"),
    [
        ("0.0.0.0:80", {}, "other machines"),
        ("[::]:80", {}, "other machines"),
        ("80", {"SLATEPACE_API_TOKEN": "s3cret" * 3}, "both"),
        ("80", dict.fromkeys(TOKENS, "s3cret" * 3), "differ"),
        ("80", TOKENS | {"SLATEPACE_ADMIN_TOKEN": "s3cret"}, "16 characters"),
    ],
)
def test_unsafe_settings_are_refused_without_showing_a_token(monkeypatch, address, env, named):
    monkeypatch.setattr(os, "environ", env)
    with pytest.raises(SettingsError, match=named) as refusal:
        ApiSettings.read(address)
    assert "s3cret" not in str(refusal.value)


def test_each_call_needs_its_token(tmp_path):
    with Served(tmp_path / "data", env=TOKENS) as served:
        for route in (route for route in ROUTES if route.path.startswith("/v1")):
            nobody, wrong, caller, admin = (
                served.api.request(route.method, route.path, json=ASK, headers=headers).status_code
                for headers in ({}, {"Authorization": "Bearer guess"}, bearer("API"), bearer("ADMIN"))
            )
            assert (nobody, wrong, admin in (401, 403)) == (401, 401, False)
            assert (caller == 403) == (route.path not in ("/v1/rank", "/v1/events"))
        assert (
            served.api.post("/v1/rank", json=ASK | {"policy": {}}, headers=bearer("API")).status_code == 403
        )
        assert served.api.get("/readyz").status_code == 204


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({}, 415),
        (AS_JSON | {"Host": "shop.example"}, 403),
        (AS_JSON | {"Host": "localhost.shop.example:80"}, 403),
        (AS_JSON | {"Origin": "http://localhost:3000"}, 403),
        (AS_JSON | {"Sec-Fetch-Site": "cross-site"}, 403),
        (AS_JSON | {"Content-Encoding": "gzip"}, 415),
        ({"Content-Type": "application/JSON; charset=utf-8", "Host": "[::1]:80"}, 200),
    ],
)
def test_what_a_web_page_can_send_is_refused(api, headers, status):
    assert api.post("/v1/rank", content=json.dumps(ASK), headers=headers).status_code == status


def test_sizes_have_limits(api):
    assert len(api.slate(**ASK, candidates=list(range(10_000)))) == 10
    assert "10,000" in api.post("/v1/rank", json=ASK | {"candidates": list(range(10_001))}).json()["detail"]
    assert api.post("/v1/events", json=[0] * 10_001).status_code == 422
    unannounced = (b" " * 100_000 for _ in range(21))
    assert api.post("/v1/rank", content=unannounced, headers=AS_JSON).status_code == 413
    with socket.create_connection(("127.0.0.1", api.port)) as connection:
        connection.sendall(head(10**12))
        assert connection.recv(12).endswith(b"413")


@pytest.mark.parametrize("depth", [40, 150, 300, 100_000])
def test_deep_nesting_is_refused(api, depth):
    nested = "[" * depth + "]" * depth
    for method, path, body in (
        ("POST", "items", '{"item_id": "deep", "own": %s}'),
        ("POST", "rank", '{"user_id": "ann", "candidates": [{"item_id": "a", "own": %s}]}'),
        ("PUT", "policy", '{"arm": [{"name": "a", "share": 1, "policy": {"eta": %s}}]}'),
    ):
        response = api.request(method, f"/v1/{path}", content=body % nested, headers=AS_JSON)
        assert response.status_code in (400, 422)
        assert "nested" in response.json()["detail"]


def test_a_body_that_stalls_is_given_up(monkeypatch):
    class Stalled:
        read_nowait, at_eof = staticmethod(lambda: b"{"), staticmethod(lambda: False)
        readany = staticmethod(lambda: asyncio.sleep(3600))

    monkeypatch.setattr(bodies, "BODY_SECONDS", 0.01)
    with pytest.raises(Problem, match="did not arrive"):
        asyncio.run(bodies.read_body(make_mocked_request("POST", "/", payload=Stalled()), 100))


def test_the_queue_refuses_what_it_cannot_hold_and_one_fault_fails_one_request():
    def rank(calls):
        return [b"%d" % (100 // (call.request.k - 1)) for call in calls]

    async def flood():
        queue = rank_queue.RankQueue(rank)
        asked = [bodies.rank_call(b'{"user_id": "u", "k": %d}' % k) for k in (1, 2)]
        bad, good = (call._replace(received_at=time.time() + 3600) for call in asked)
        answers = [queue.submit(bad), *(queue.submit(good) for _ in range(rank_queue.MOST_WAITING - 1))]
        with pytest.raises(Overloaded):
            queue.submit(good)
        first, *others = await asyncio.gather(*answers, return_exceptions=True)
        assert (type(first), set(others)) == (ZeroDivisionError, {b"100"})
        old = queue.submit(good._replace(received_at=0))
        with pytest.raises(Overloaded):
            queue.submit(good)
        await old

    asyncio.run(flood())


def test_a_backlog_gives_way_to_requests_only_up_to_its_limit():
    async def run():
        done, busy = [], [True]
        waiting = backlog.Backlog(done.extend, lambda: busy[0])
        for number in range(100):
            waiting.add(number)
        while not done:
            await asyncio.sleep(0.001)
        assert len(done) == 100 - backlog.MOST_WAITING
        busy[0] = False
        while len(done) < 100:
            await asyncio.sleep(0.001)
        return done

    assert asyncio.run(asyncio.wait_for(run(), 60)) == list(range(100))


def test_connections_beyond_the_limit_are_refused_at_once(monkeypatch):
    async def greet(_):
        return web.Response()

    async def connect_five():
        listening = listener.Listener("127.0.0.1", 0, web.Server(greet))
        connections = [socket.create_connection(("127.0.0.1", listening.port)) for _ in range(5)]
        streams = [await asyncio.open_connection(sock=each) for each in connections]
        for _, writer in streams[:3]:
            writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        statuses = [(await reader.readline()).split()[1] for reader, _ in streams]
        listening.close()
        return statuses

    monkeypatch.setattr(listener, "MOST_CONNECTIONS", 3)
    assert asyncio.run(connect_five()) == [b"200"] * 3 + [b"503"] * 2


def test_sigterm_answers_a_call_that_has_begun_and_refuses_later_ones(tmp_path):
    body = json.dumps(ASK).encode()
    with (
        Served(tmp_path / "data") as served,
        socket.create_connection(("127.0.0.1", served.api.port)) as slow,
    ):
        slow.sendall(head(len(body), "Expect: 100-continue"))
        assert b"100 Continue" in slow.recv(1000)
        served.process.send_signal(signal.SIGTERM)
        eventually(lambda: served.api.get("/readyz").status_code == 503)
        slow.sendall(body)
        assert slow.recv(12).endswith(b"200")
        assert served.process.wait(60) == 0
        assert len(served.logged("recommendations")) == 1


def test_two_servers_cannot_share_a_folder(shared_server):
    command = [SLATEPACE, "serve", "--api", "0", "--data-dir", shared_server.folder]
    second = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (second.returncode, "is in use" in second.stderr) == (2, True)
