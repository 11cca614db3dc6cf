"""A real broker and real workers on loopback, for the Kafka tests and benchmarks."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psutil
from prometheus_client.parser import text_string_to_metric_families

from slatepace.streams.kafka.client import Client
from slatepace.streams.kafka.formats import PART_PREFIX, join_value
from slatepace.streams.kafka.reading import read_records, read_topic
from slatepace.streams.kafka.settings import BusSettings

KAFKA = Path(__file__).resolve().parents[2] / "deploy" / "kafka.sh"
SLATEPACE = str(Path(sys.executable).with_name("slatepace"))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def until(condition, seconds=60, what=None):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what or condition}")
        time.sleep(0.1)
    return value


class Broker:
    def __init__(self, folder, *config, port=None):
        self.folder = Path(folder)
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.config = ["group.min.session.timeout.ms=1000", *config]
        self.env = os.environ | {"KAFKA_PORT": str(self.port), "KAFKA_DIR": str(folder)}
        self.env["KAFKA_CONTROLLER_PORT"] = str(free_port())

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def joined_by(self, number):
        """Another broker of this one's cluster."""
        controller = f"controller.quorum.voters=1@127.0.0.1:{self.env['KAFKA_CONTROLLER_PORT']}"
        port = free_port()
        own = "process.roles=broker", f"node.id={number}", f"listeners=PLAINTEXT://127.0.0.1:{port}"
        return Broker(f"{self.folder}-{number}", *self.config, controller, *own, port=port)

    def script(self, *arguments, stdin=None):
        subprocess.run([KAFKA, *arguments], env=self.env, input=stdin, stdout=subprocess.DEVNULL, check=True)

    def start(self):
        self.script("start", *self.config)
        self.process = psutil.Process(int((self.folder / "pid").read_text()))

    def restart(self):
        self.script("stop")
        self.start()

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
            until(lambda: self.process.status() == psutil.STATUS_ZOMBIE)

    @contextmanager
    def paused(self):
        self.process.suspend()
        try:
            yield
        finally:
            self.process.resume()


class Worker:
    def __init__(self, folder, env, arguments, command):
        self.folder, self.env, self.arguments, self.command = folder, env, arguments, command
        self.log_file = folder.with_suffix(".log")
        self.start()

    def start(self):
        self.port = free_port()
        command = [*self.command, "worker", "--data-dir", self.folder, "--listen", str(self.port)]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen([*command, *self.arguments], env=self.env, stdout=log, stderr=log)

    def get(self, path):
        """The status and the body; status 0 if nothing listens."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""
        except OSError:
            return 0, ""

    def is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the worker ended with {self.process.returncode}:\n{self.text()[-4000:]}")
        return self.get("/readyz")[0] == 200

    def ready(self):
        until(self.is_ready, 300)
        return self

    def metric(self, name, **labels):
        """The sum of the samples with these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def text(self):
        return self.log_file.read_text()

    def log(self):
        return [json.loads(line) for line in self.text().splitlines() if line.startswith("{")]

    def partitions(self):
        return [line["partitions"] for line in self.log() if line["message"] == "ready"][-1]

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def is_frozen(self):
        return psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED

    def wake(self):
        self.process.send_signal(signal.SIGCONT)

    def times_ready(self):
        self.is_ready()  # Raises if it has died.
        return sum(line["message"] == "ready" for line in self.log())

    def failure(self):
        """Waits for it to end with an error, and gives the last thing that it said."""
        assert self.process.wait(120) in (1, 2), self.text()
        failed = [line["message"] for line in self.log() if line["message"].startswith("the worker failed")]
        return failed[-1] if self.process.returncode == 1 else self.text().splitlines()[-1]


class Bus(ExitStack):
    """Topics under a prefix of their own. Keyword arguments after `program` become SLATEPACE_* variables."""

    def __init__(self, address, folder, program=None, **settings):
        super().__init__()
        self.folder, self.program = Path(folder), program or SLATEPACE
        self.workers = []
        given = {"broker": address, "prefix": f"t{uuid4().hex[:8]}"} | settings
        self.settings = BusSettings(**{key: given[key] for key in given if key in BusSettings.model_fields})
        self.env = os.environ | _variables(given)
        # A client creates the topics, and another release may want them otherwise.
        if program is None:
            self.client = self.enter_context(Client(self.settings))

    def worker(self, *arguments, command=None, **settings):
        folder = self.folder / f"worker-{len(self.workers)}"
        worker = Worker(folder, self.env | _variables(settings), arguments, command or [self.program])
        self.workers.append(worker)
        self.callback(worker.kill)
        return worker

    def run(self, *arguments, stdin=None, status=0, **settings):
        """A `slatepace` command's output and errors, together."""
        done = subprocess.run(
            [self.program, *map(str, arguments)],
            env=self.env | _variables(settings),
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def send(self, topic, messages):
        for message in messages:
            self.client.send(topic, message)
        self.client.flush()

    def read(self, topic):
        return [json.loads(value) for value in read_topic(self.settings, topic)]

    def stores(self):
        """Each partition's table, as a worker with an empty disk would restore it."""
        stores = defaultdict(dict)
        for record in read_records(self.settings, "changelog"):
            stores[record.partition][record.key.decode()] = record.value
        return [
            {
                key: join_value(key, value, store.get)
                for key, value in store.items()
                if value and not key.startswith(PART_PREFIX)
            }
            for _, store in sorted(stores.items())
        ]

    def end_offset(self, name):
        """Summed over the topic's partitions, with what is not committed."""
        client = self.client
        return sum(client._ends(client._partitions(client._topics(), name)).values())


def _variables(settings):
    return {f"SLATEPACE_{name.upper()}": str(value) for name, value in settings.items()}


@contextmanager
def scratch_broker(*config):
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder) / "kafka", *config) as broker:
        yield broker
