"""The deployment files, checked by their own tools. No container is run."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from slatepace.cli.main import app
from slatepace.streams.kafka.settings import WorkerSettings


def output_of(program, *arguments, cwd=None):
    found = shutil.which(program) or shutil.which(program, path=Path(sys.executable).parent)
    if not found:
        pytest.skip(f"needs {program}")
    done = subprocess.run([found, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_compose_accepts_the_file_and_publishes_only_on_loopback(root):
    services = output_of("docker-compose", "config", "--services", cwd=root).split()
    assert {"kafka", "worker-1", "worker-2", "feed", "prometheus", "grafana"} <= set(services)
    for service in yaml.safe_load((root / "docker-compose.yml").read_text())["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        sources = [volume.partition(":")[0] for volume in service.get("volumes", [])]
        assert all((root / source).exists() for source in sources if source.startswith("."))


def test_promtool_accepts_the_configuration_and_its_alerts(root):
    assert "9 rules found" in output_of(
        "promtool", "check", "config", root / "deploy/prometheus/prometheus.yml"
    )


def test_a_lost_worker_raises_an_alert_under_any_job_name(root, tmp_path):
    def series(name, job, values):
        return {"series": f'{name}{{job="{job}", instance="a"}}', "values": values}

    summary = "a has not been reached for 10 minutes"
    firing = {"exp_labels": {"job": "pods", "instance": "a"}, "exp_annotations": {"summary": summary}}
    scenario = {
        "interval": "1m",
        "input_series": [
            series("slatepace_ready", "pods", "1 1 stale"),
            series("up", "pods", "1 1 0x20"),
            series("up", "something-else", "0x22"),
        ],
        "alert_rule_test": [{"eval_time": "15m", "alertname": "SlatepaceWorkerDown", "exp_alerts": [firing]}],
    }
    rules = [str(root / "deploy/prometheus/alerts.yml")]
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": rules, "tests": [scenario]}))
    assert "SUCCESS" in output_of("promtool", "test", "rules", tmp_path / "test.yml")


def test_the_manifests_fit_the_kubernetes_schemas(root):
    files = sorted((root / "deploy/kubernetes").glob("*.yaml"))
    report = output_of("kubernetes-validate", "--strict", *files)
    assert report.count("passed") == sum(len(list(yaml.safe_load_all(file.read_text()))) for file in files)


def test_the_manifests_and_the_image_use_real_flags_and_settings(root):
    config = yaml.safe_load((root / "deploy/kubernetes/config.yaml").read_text())["data"]
    WorkerSettings(**{name.removeprefix("SLATEPACE_").lower(): value for name, value in config.items()})
    _, workers, _ = yaml.safe_load_all((root / "deploy/kubernetes/workers.yaml").read_text())
    pod = workers["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    name, *flags = container["args"]
    given = get_command(app).commands[name].make_context(name, list(flags)).params
    ports = {port["name"]: f"0.0.0.0:{port['containerPort']}" for port in container["ports"]}
    (published,) = yaml.safe_load((root / "deploy/kubernetes/api.yaml").read_text())["spec"]["ports"]
    assert (given["listen"], given["api"]) == (ports["metrics"], ports[published["targetPort"]])
    # /healthz answers from the first second, and so would end the allowance for starting at once.
    assert container["startupProbe"]["httpGet"]["path"] == "/readyz"

    image = dict(line.split(" ", 1) for line in (root / "deploy/Dockerfile").read_text().splitlines() if line)
    assert json.loads(image["CMD"]) == [name, *flags[-2:]]
    assert int(image["USER"]) == pod["securityContext"]["runAsUser"] != 0


def test_the_image_has_every_extra_and_its_compiled_code(root):
    lines = (root / "deploy/Dockerfile").read_text().splitlines()
    extras = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    installs = [line for line in lines if "uv sync" in line]
    assert installs and all(f"--extra {extra}" in line for line in installs for extra in extras)
    (command,) = (line.split()[2] for line in lines if line.startswith("RUN slatepace"))
    assert command == "compile" in get_command(app).commands


def test_the_image_is_given_every_package(root):
    packages = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {f"!{name.split('.')[1]}" for name in packages[1:]} <= set(
        (root / ".dockerignore").read_text().split()
    )
