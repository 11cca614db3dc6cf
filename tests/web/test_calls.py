"""Each call, on a real server."""

import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from support.api import eventually

BAN = {"quota": [{"name": "no-a", "match": {"tags": "a"}, "max_count": 0}]}


def dislike(user_id, item_id):
    return {"user_id": user_id, "item_id": item_id, "type": "dislike", "timestamp": time.time() - 1}


def test_a_list_is_taken_but_for_its_bad_messages(api):
    events = [dislike("list", "a"), {"user_id": "list"}, *[dislike("list", "b")] * 100, 7]
    receipt = api.ok("POST", "/v1/events", events)
    assert (receipt["accepted"], [each["index"] for each in receipt["refused"]]) == (101, [1, 102])
    assert "type: Field required" in receipt["refused"][0]["reason"]
    assert sorted(api.slate(user_id="list")) == ["c", "d", "e"]


def test_a_single_bad_message_is_no_success(api):
    response = api.post("/v1/events", json=dislike("late", "a") | {"timestamp": time.time() + 86400})
    assert (response.status_code, response.json()["accepted"]) == (422, 0)
    assert response.json()["detail"].startswith("timestamp:")


def test_a_requests_own_events_count_and_are_kept_unless_it_is_a_dry_run(api):
    assert "a" not in api.slate(user_id="own", events=[dislike("own", "a")], dry_run=True)
    assert "b" not in api.slate(user_id="own", events=[dislike("own", "b")])
    assert sorted(api.slate(user_id="own")) == ["a", "c", "d", "e"]


def test_a_preview_changes_no_policy_and_is_not_logged(api, shared_server):
    assert "a" not in api.slate(user_id="ann", policy=BAN, request_id="preview")
    assert "a" in api.slate(user_id="ann", request_id="real")
    eventually(lambda: "real" in {each["request_id"] for each in shared_server.logged("recommendations")})
    assert "preview" not in {each["request_id"] for each in shared_server.logged("recommendations")}


def test_a_policy_in_toml_is_in_force_and_reads_back(api):
    toml = 'version = "spring"\n[[quota]]\nname = "no-a"\nmatch = { tags = "a" }\nmax_count = 0\n'
    put = api.put("/v1/policy", content=toml, headers={"Content-Type": "application/toml"})
    answer = api.rank(user_id="ann")
    assert (answer["policy_version"], len(answer["items"])) == ("spring", 4)
    assert api.ok("GET", "/v1/policy") == put.json()
    assert api.put("/v1/policy", json=put.json()["policy"]).headers["ETag"] == put.headers["ETag"]


def test_a_field_that_no_item_has_is_refused_unless_forced(api):
    policy = {"version": "typo", "exclude": [{"name": "x", "match": {"tag": "a"}}]}
    refused = api.put("/v1/policy", json=policy)
    assert (refused.status_code, "the nearest are 'tags'" in refused.json()["detail"]) == (422, True)
    assert api.ok("GET", "/v1/policy")["version"] != "typo"
    assert "no item has a field 'tag'" in api.ok("PUT", "/v1/policy?force=true", policy)["warnings"][0]
    assert api.ok("GET", "/v1/policy")["version"] == "typo"


def test_a_policy_that_extends_reads_back_with_the_keys_that_it_set(api):
    policy = {"name": "own", "extends": "default", "relevance_budget": 0.02}
    api.ok("PUT", "/v1/policy", policy)
    assert api.ok("GET", "/v1/policy?surface=own")["policy"] == policy
    api.ok("DELETE", "/v1/policy?surface=own")


@pytest.mark.parametrize("toml", ["", '# Our bans[[quota]]name = "no-a"'])
def test_a_policy_that_was_lost_on_the_way_drops_no_ban(api, toml):
    api.ok("PUT", "/v1/policy", BAN)
    assert (
        api.put("/v1/policy", content=toml, headers={"Content-Type": "application/toml"}).status_code == 422
    )
    assert "a" not in api.slate(user_id="ann")


def test_of_two_edits_of_one_version_only_one_is_taken(api):
    seen = {"If-Match": api.get("/v1/policy").headers["ETag"]}
    with ThreadPoolExecutor() as threads:
        puts = list(
            threads.map(lambda name: api.put("/v1/policy", json={"version": name}, headers=seen), "xy")
        )
    won, lost = sorted(puts, key=lambda put: put.status_code)
    assert (won.status_code, lost.status_code) == (200, 412)
    assert api.ok("GET", "/v1/policy") == won.json()


def test_a_surface_has_its_own_policy_until_that_is_removed(api):
    api.ok("PUT", "/v1/policy", BAN | {"name": "children"})
    assert "a" not in api.slate(user_id="ann", surface="children")
    assert "children" in api.post("/v1/rank", json={"user_id": "ann", "surface": "childern"}).json()["detail"]
    api.ok("DELETE", "/v1/policy?surface=children")
    assert api.get("/v1/policy?surface=children").status_code == 404


@pytest.mark.parametrize("name", ["plain", "a/b?c#d", "{å} 100%", 'quo"te\n'])
def test_any_id_works_in_a_path(api, name):
    path = quote(name, safe="")
    api.write("items", {"item_id": name})
    api.write("events", dislike(name, "a"))
    assert list(api.ok("GET", f"/v1/users/{path}")["negative_feedback"]) == ["a"]
    api.ok("DELETE", f"/v1/users/{path}")
    api.ok("DELETE", f"/v1/items/{path}")
    assert api.slate(user_id=name, candidates=[name, "a"]) == ["a"]


def test_a_patch_changes_only_its_fields_and_creates_no_item(api):
    api.write("items", {"item_id": "patched", "brand": "house", "stock": 0, "sale": True})
    api.ok("PATCH", "/v1/items/patched", {"stock": 5, "sale": None})
    assert api.slate(user_id="ann", filter={"brand": "house", "stock": {"gt": 0}}) == ["patched"]
    assert api.slate(user_id="ann", filter={"sale": True}) == []
    assert api.patch("/v1/items/patched", json={"item_id": "a", "stock": 1}).status_code == 422
    api.ok("DELETE", "/v1/items/patched")
    assert api.patch("/v1/items/patched", json={"available": True}).status_code == 404


def test_a_guest_gets_a_page_of_rows(api):
    rows = api.rank(user_id=None, rows=[{"name": "top", "k": 2}, {"name": "more", "k": 3}])["rows"]
    assert sorted(item["item_id"] for row in rows for item in row["items"]) == list("abcde")


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ('{"user_id": "ann", "colour": 1}', 422, "colour"),
        ('{"user_id": "ann", "k": 0}', 422, "k:"),
        ('{"user_id": "ann", "rows": [{"name": "long", "k": 101}]}', 422, "limit of 100"),
        ('{"user_id": "ann", "dry_run": "no"}', 422, "dry_run"),
        ('{"user_id": "ann", "policy": {"quotas": []}}', 422, "quotas"),
        ('{"k": 1}', 422, "user_id"),
        ("[]", 422, "object"),
        ('{"user_id": ', 400, "JSON"),
        (b'{"\xff": 1}', 400, "JSON"),
        (b'{"user_id": "\xff"}', 422, "JSON"),
        ("", 400, "JSON"),
    ],
)
def test_a_bad_request_gets_a_problem_that_names_the_cause(api, body, status, named):
    response = api.post("/v1/rank", content=body, headers={"Content-Type": "application/json"})
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.status_code == response.json()["status"] == status
    assert named in response.json()["detail"]
