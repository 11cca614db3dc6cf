"""OpenSearch as a peer: one node on loopback, and its quickest queries for a filtered, boosted slate."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from support.cluster import free_port

ARTIFACT = "org.opensearch.distribution.integ-test-zip:opensearch:2.19.6:zip"
NOBODY = 65534
FIELDS = {"item_id": "keyword", "author": "keyword", "tags": "keyword", "stock": "integer", "taken": "float"}
# Only the ids come back, and nothing is counted or loaded that a slate does not need.
PATH = "/items/_search?filter_path=hits.hits.fields.item_id"
SLATE = {
    "size": 10,
    "collapse": {"field": "author"},
    "track_total_hits": False,
    "stored_fields": "_none_",
    "docvalue_fields": ["item_id"],
}
IN_STOCK = {"range": {"stock": {"gt": 0}}}
# It has no quota, so a boost stands in, and a slate may miss its 30%.
BOOST = {"filter": {"term": {"tags": "indie"}}, "weight": 1.03}


@contextmanager
def running_node():
    """Yields the process and its port. It refuses to run as root, so root runs it as `nobody`."""
    with tempfile.TemporaryDirectory() as scratch:
        fetch = [
            "mvn",
            "-q",
            "-B",
            "dependency:copy",
            f"-Dartifact={ARTIFACT}",
            f"-DoutputDirectory={scratch}",
        ]
        subprocess.run(fetch, check=True, cwd=scratch, capture_output=True)
        shutil.unpack_archive(next(Path(scratch).glob("*.zip")), scratch)
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        for path in (Path(scratch), *Path(scratch).rglob("*")):
            path.chmod(0o700)
            os.chown(path, user.get("user", -1), -1)
        settings = {"http.port": (port := free_port()), "transport.port": free_port()}
        settings |= {"discovery.type": "single-node", "network.host": "127.0.0.1", "node.processors": 1}
        settings |= {"cluster.routing.allocation.disk.threshold_enabled": "false"}
        command = [next(Path(scratch).glob("*/bin/opensearch")), *(f"-E{k}={v}" for k, v in settings.items())]
        environment = {"PATH": os.environ["PATH"], "OPENSEARCH_JAVA_OPTS": "-XX:+AlwaysPreTouch"}
        environment["JAVA_HOME"] = str(Path(shutil.which("java")).resolve().parents[1])
        process = subprocess.Popen(command, cwd=scratch, env=environment, stdout=subprocess.DEVNULL, **user)
        try:
            _wait_for(process, port)
            yield process, port
        finally:
            process.kill()
            process.wait()


def _client(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)


def _wait_for(process, port):
    with _client(port) as client:
        while process.poll() is None:
            with suppress(httpx.ConnectError):
                if client.get("/_cluster/health?wait_for_status=green").is_success:
                    return
            time.sleep(0.5)
    raise RuntimeError("OpenSearch did not start")


def load(port, items, taken):
    """One shard of one segment, which is its quickest to search. `taken` counts each item's events."""
    mappings = {"dynamic": False, "properties": {name: {"type": kind} for name, kind in FIELDS.items()}}
    lines = "".join(
        f'{{"index":{{}}}}\n{json.dumps(item | {"taken": 1 + taken[item["item_id"]]})}\n' for item in items
    )
    with _client(port) as client:
        settings = {"number_of_shards": 1, "number_of_replicas": 0}
        client.put("/items", json={"settings": settings, "mappings": mappings}).raise_for_status()
        headers = {"Content-Type": "application/x-ndjson"}
        assert not client.post("/items/_bulk?refresh=true", content=lines, headers=headers).json()["errors"]
        client.post("/items/_forcemerge?max_num_segments=1").raise_for_status()
        client.post("/items/_refresh").raise_for_status()


def _boosted(query, *functions):
    return SLATE | {"query": {"function_score": {"query": query, "functions": [*functions, BOOST]}}}


def _among(clauses):
    return _boosted({"bool": {"should": clauses, "filter": IN_STOCK, "minimum_should_match": 1}})


def queries(scores):
    """Each way to ask, by name: for the catalogue, or for the items that `scores` has."""
    if not scores:
        return {"popularity": _boosted(IN_STOCK, {"field_value_factor": {"field": "taken"}})}
    pairs = scores.items()
    return {
        # Every id is as rare as any other, so its score is in proportion to its boost.
        "boosted terms": _among([{"term": {"item_id": {"value": i, "boost": s}}} for i, s in pairs]),
        "constant scores": _among(
            [{"constant_score": {"filter": {"term": {"item_id": i}}, "boost": s}} for i, s in pairs]
        ),
    }
