"""Writes what the pipeline makes of a log to files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from slatepace.files.log import Log
from slatepace.files.topics import TopicWriter
from slatepace.ranking.answer import Answer
from slatepace.schemas.outputs import DeadLetter, Front
from slatepace.streams.local.every_core import feed_on_every_core
from slatepace.streams.local.pipeline import Pipeline
from slatepace.streams.local.timeline import as_it_happened


@dataclass
class Summary:
    dead_letters: list[DeadLetter]
    recommendations: int = 0
    fronts: int = 0


def write_replay(
    log: Log, pipeline: Pipeline, folder: Path, report: Callable[[float], None] = lambda done: None
) -> Summary:
    """`report` is told how far the events before the first request have come."""
    summary = Summary(list(log.dead_letters))
    messages = as_it_happened(log.message_rows(), log.item_versions)
    with TopicWriter(folder) as writer:
        for output in feed_on_every_core(pipeline, messages, log.events_before(), report):
            if isinstance(output, Answer):
                summary.recommendations += 1
                writer.write("recommendations", output.recommendation)
                for step in output.pacing_json:
                    writer.write("pacing", step)
            elif isinstance(output, Front):
                summary.fronts += 1
                writer.write("fronts", output)
            else:
                summary.dead_letters.append(output)
        for letter in summary.dead_letters:
            writer.write("dead-letters", letter)
    pipeline.refresh_statistics()
    return summary
