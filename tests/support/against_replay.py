"""The commands, from `train` to `tail`, on MovieLens and a real broker; then `replay` of the same log."""

import csv
import json
from collections import Counter
from pathlib import Path

from support import workload
from support.cluster import Bus, until
from support.tables import differences

MAPPING = ["--mapping", Path(__file__).resolve().parents[2] / "examples" / "mappings" / "movielens.toml"]
POLICY = """
[[quota]]
name = "documentaries"
match = { categories = "Documentary" }
min_share = 0.2

[[quota]]
name = "dramas"
match = { categories = "Drama" }
max_count = 3
"""


def by_request(lines):
    return {message["request_id"]: message for message in map(json.loads, lines.splitlines())}


def run(broker, folder, movielens, users=671, epochs=10):
    """Each line that it returns is a fault."""
    with (movielens / "ratings.csv").open() as file:
        header, *rows = csv.reader(file)
    rows = [row for row in rows if int(row[0]) <= users]
    ratings, movies, model = folder / "ratings.csv", movielens / "movies.csv", folder / "model.safetensors"
    ratings.write_text("".join(",".join(row) + "\n" for row in (header, *rows)))
    policy = folder / "policy.toml"
    policy.write_text(POLICY)
    end = max(int(row[3]) for row in rows) + 1
    # The last user is a stranger.
    asked = [{"request_id": f"r{user}", "user_id": user, "timestamp": end} for user in range(1, users + 2)]
    requests = workload.write_lines(folder / "requests.jsonl", asked)

    with Bus(broker.address, folder) as bus:
        bus.run("train", ratings, "--items", movies, *MAPPING, "--out", model, "--epochs", epochs)
        worker = bus.worker("--model", model).ready()
        bus.run("send", "items", movies, *MAPPING, "--wait")
        bus.run("send", "policy", policy, "--wait")
        bus.run("send", "events", ratings, *MAPPING, "--wait")
        until(lambda: "*" in {front["group"] for front in bus.read("fronts")}, 300)
        # The fronts must hold still, for the replay to be given the same ones.
        assert worker.stop() == 0
        bus.worker("--model", model, build_fronts=False).ready()
        bus.run("send", "requests", requests, "--wait")
        served = by_request(bus.run("tail", "recommendations"))
        pacing = Counter(
            (step["request_id"], step["position"], step["item_id"]) for step in bus.read("pacing")
        )
        (folder / "fronts.jsonl").write_text(bus.run("tail", "fronts"))
        inputs = ["--items", movies, "--requests", requests, "--policy", policy, "--model", model, *MAPPING]
        bus.run("replay", ratings, *inputs, "--fronts", folder / "fronts.jsonl", "--out", folder / "replay")
        told = bus.run("explain", "r1", "--from", folder / "replay")
    replayed = by_request((folder / "replay" / "recommendations.jsonl").read_text())

    with movies.open(encoding="utf-8") as file:
        genres = {row["movieId"]: row["genres"].split("|") for row in csv.DictReader(file)}
    faults = [
        f"{request['request_id']} has no answer" for request in asked if request["request_id"] not in served
    ]
    for name, answer in served.items():
        held = Counter(genre for item in answer["items"] for genre in genres[item["item_id"]])
        if len(answer["items"]) != 10 or held["Documentary"] < 2 or held["Drama"] > 3 or not answer["front"]:
            faults.append(f"{name} misses a quota or a front")
    placed = [(name, item["position"], item["item_id"]) for name in served for item in served[name]["items"]]
    if pacing != Counter(placed):
        faults.append("the pacing events are not one for each position")
    if "documentaries" not in told:
        faults.append("explain does not name the quota")
    preferences = [{name: slate["preference"] for name, slate in each.items()} for each in (served, replayed)]
    # The model works in float32, where a batch of another size can round another way.
    return faults + differences(*preferences) + differences(served, replayed, tolerance=1e-4)
