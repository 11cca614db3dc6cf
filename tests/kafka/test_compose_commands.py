"""The commands of docker-compose.yml, run without containers, and watched by a real Prometheus."""

import json
import math
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

from support.api import Api
from support.cluster import SLATEPACE, free_port, until


@pytest.fixture
def prometheus(root, tmp_path, bus):
    if not shutil.which("prometheus"):
        pytest.skip("needs prometheus")
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        try:
            with urllib.request.urlopen(url) as response:
                values = [float(series["value"][1]) for series in json.load(response)["data"]["result"]]
        except urllib.error.HTTPError as error:
            assert error.code == 503, f"{expression}: {error.read()}"
            return []
        except OSError:
            return []
        return [value for value in values if math.isfinite(value)]

    def start(workers):
        config = yaml.safe_load((root / "deploy/prometheus/prometheus.yml").read_text())
        config["global"]["scrape_interval"] = "1s"
        config["rule_files"] = [str(root / "deploy/prometheus" / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{w.port}" for w in workers]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            f"--web.listen-address={address}",
        ]
        server = subprocess.Popen(["prometheus", *flags], cwd=tmp_path, stderr=subprocess.DEVNULL)
        bus.enter_context(server)
        bus.callback(server.kill)
        return query

    return start


def test_the_compose_services_serve_a_feed_and_fill_the_dashboard(root, tmp_path, bus, prometheus):
    text = (root / "docker-compose.yml").read_text().replace("/etc/slatepace/", f"{root}/deploy/")
    for folder in ("data", "models"):
        text = text.replace(f" /{folder}/", f" {tmp_path}/{folder}/")
    services = yaml.safe_load(text)["services"]
    env = bus.env | {"PATH": f"{Path(SLATEPACE).parent}:{bus.env['PATH']}"}
    subprocess.run([*services["prepare"]["entrypoint"], *services["prepare"]["command"]], env=env, check=True)

    workers, variables = [], services["worker-1"]["environment"]
    tokens = {
        name: re.search(r":-(.*)}", variables[f"SLATEPACE_{name.upper()}"])[1]
        for name in ("api_token", "admin_token")
    }
    for name in ("worker-1", "worker-2"):
        command, *flags = services[name]["command"]
        # The test's workers listen on loopback, on ports of their own.
        assert (command, flags[-4], flags[-2]) == ("worker", "--api", "--listen")
        workers.append(bus.worker(*flags[:-4], "--api", str(port := free_port()), **tokens))
    query = prometheus(workers)
    until(lambda: query("sum(slatepace_ready)") == [2], 300)
    bus.run(*services["feed"]["command"], "--visits", 60)
    bus.client.wait()
    slates = list(bus.client.tail("recommendations"))
    assert len(slates) == 60
    assert all(len(slate.items) == 10 and slate.model_version for slate in slates)
    assert {(quota.name, quota.met) for slate in slates for quota in slate.quotas} == {
        ("indie", True),
        ("author-cap", True),
    }

    panels = json.loads((root / "deploy/grafana/dashboard.json").read_text())["panels"]
    empty = {target["expr"] for panel in panels for target in panel["targets"]}

    api = Api(port, {"Authorization": f"Bearer {tokens['api_token']}"})

    def all_filled():
        assert len(api.slate(user_id="user-7")) == 10
        empty.difference_update([expression for expression in empty if query(expression)])
        return not empty

    until(all_filled, 240, empty)
    (alerts,) = yaml.safe_load((root / "deploy/prometheus/alerts.yml").read_text())["groups"]
    for name in re.findall(r"slatepace_\w+", " ".join(rule["expr"] for rule in alerts["rules"])):
        assert query(name), name
