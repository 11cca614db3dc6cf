"""The same job as faust_counter.py, in Quix Streams."""

import itertools
import sys

from quixstreams import Application

broker, topic, folder = sys.argv[1:]
totals = itertools.count(1)


def count(event, state):
    state.set("count", state.get("count", 0) + 1)
    if (total := next(totals)) % 1000 == 0:
        print(total, flush=True)


app = Application(
    broker, consumer_group=f"{topic}.quix", auto_offset_reset="earliest", state_dir=folder, loglevel="ERROR"
)
app.dataframe(app.topic(topic, value_deserializer="json")).group_by("user_id").update(count, stateful=True)
app.run()
