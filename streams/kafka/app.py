"""The Faust application: its settings, topics and table."""

from collections.abc import Callable
from typing import Any, cast

import faust

from slatepace.streams.kafka.settings import WorkerSettings
from slatepace.streams.kafka.table import Store, Table
from slatepace.streams.kafka.topics import INPUTS, Layout
from slatepace.streams.kafka.transport import Consumer, Transport


class App(faust.App):
    """`when_ready` is given the inbox partitions of each assignment, once their tables are restored."""

    consumer: Consumer
    when_ready: Callable[[list[int]], None]

    def __init__(self, settings: WorkerSettings, layout: Layout) -> None:
        super().__init__(
            settings.group,
            broker=[f"kafka://{server}" for server in settings.servers],
            broker_client_id="slatepace-worker",
            broker_credentials=_credentials(settings),
            broker_session_timeout=settings.session_timeout,
            broker_heartbeat_interval=min(1.0, settings.session_timeout / 6),
            broker_request_timeout=max(90.0, settings.session_timeout),
            # Faust takes the folder for a format string, and would take BROKER_URL and more from os.environ.
            datadir=str((settings.data_dir / settings.prefix).absolute())
            .replace("{", "{{")
            .replace("}", "}}"),
            env={},
            # A local copy is of no use with another changelog, even one of the same name.
            tabledir=f"tables-{layout.ids['changelog']}",
            Table=Table,
            key_serializer="raw",
            value_serializer="raw",
            stream_buffer_maxsize=max(32, 2 * sum(layout.partitions[name] for name in (*INPUTS, "inbox"))),
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.transport = Transport(self.conf.broker, self)
        self.inputs = self.topic(*map(settings.topic, INPUTS), acks=False)
        self.inbox = self.topic(settings.topic("inbox"), acks=False)
        changelog = self.topic(settings.topic("changelog"), acks=False)
        # Faust goes on reading a changelog after recovery if its buffer holds a single message.
        self.records = self.Table("state", changelog_topic=changelog, recovery_buffer_size=2)
        # Of what arrives together, a request goes after the items, policy and events.
        self.consumer.inputs = self.inputs.topics

    @property
    def store(self) -> Store:
        return cast(Store, self.records.data)

    def on_rebalance_end(self) -> None:
        super().on_rebalance_end()
        # Faust also gets here when a recovery ends in the middle of the next rebalance.
        self.consumer.serving = self.consumer.assigned
        if self.consumer.serving:
            owned = (tp.partition for tp in self.consumer.assignment() if tp.topic in self.inbox.topics)
            self.when_ready(sorted(owned))


def _credentials(settings: WorkerSettings) -> Any:
    context = settings.ssl_context()
    if settings.sasl_password is None:
        return faust.SSLCredentials(context) if context else None
    return faust.SASLCredentials(
        username=settings.sasl_username,
        password=settings.sasl_password.get_secret_value(),
        mechanism=settings.sasl_mechanism,
        ssl_context=context,
    )
