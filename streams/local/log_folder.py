"""What a server took and served, as JSON Lines: a folder for each period, with a file for each topic."""

import mmap
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from pydantic_core import to_json

PERIODS = 8
PERIOD_NAME = "%Y-%m-%dT%H%M%SZ"
SCAN_BYTES = 2**18
# Inside a JSON string a quote is escaped, so these match only keys.
USER_ID, REQUEST_ID = (
    re.compile(rb'"%b":("(?:[^"\\\n]|\\.)*")' % name) for name in (b"user_id", b"request_id")
)

# The length of each file, by its path within the folder.
Ends = Mapping[str, int]


class LogFolder:
    """No line is kept for longer than `keep` seconds, as long as `expire` is called."""

    def __init__(self, folder: Path, keep: float) -> None:
        self.folder, self._keep = folder, keep
        self._period_ends = 0.0
        self._streams: dict[str, IO[bytes]] = {}
        folder.mkdir(exist_ok=True)
        for name in self.ends():
            _cut_unfinished_line(folder / name)

    def write(self, topic: str, lines: Iterable[bytes]) -> None:
        """The lines have reached the operating system when this returns."""
        if not (text := b"\n".join(lines)):
            return
        if (now := time.time()) >= self._period_ends:
            self.close()
            start = now - now % (self._keep / PERIODS)
            self._period = self.folder / datetime.fromtimestamp(start, UTC).strftime(PERIOD_NAME)
            self._period.mkdir(exist_ok=True)
            self._period_ends = start + self._keep / PERIODS
        if topic not in self._streams:
            self._streams[topic] = (self._period / f"{topic}.jsonl").open("ab")
        self._streams[topic].write(text + b"\n")
        self._streams[topic].flush()

    def close(self) -> None:
        while self._streams:
            self._streams.popitem()[1].close()

    def replace(self, topic: str, lines: Iterable[bytes]) -> Iterator[None]:
        """Writes a file that belongs to no period, a line at a step."""
        partial = self.folder / f"{topic}.jsonl.partial"
        with partial.open("wb") as stream:
            for line in lines:
                stream.write(line + b"\n")
                yield
        partial.replace(partial.with_suffix(""))

    def expire(self) -> None:
        """Deletes the periods that are about to be too old. Any thread may call it."""
        oldest = time.time() - self._keep * (1 - 1 / PERIODS)
        for period in self.folder.iterdir():
            with suppress(ValueError):
                if datetime.strptime(period.name, PERIOD_NAME).replace(tzinfo=UTC).timestamp() < oldest:
                    shutil.rmtree(period)

    def ends(self) -> dict[str, int]:
        ends = {}
        for path in self.folder.glob("*/*.jsonl"):
            with suppress(FileNotFoundError):
                ends[str(path.relative_to(self.folder))] = path.stat().st_size
        return ends

    def erase(self, users: Mapping[str, Ends]) -> Iterator[None]:
        """Writes spaces over each user's lines before their `Ends`, in short steps. Readers skip those."""
        for period in sorted({Path(name).parent for ends in users.values() for name in ends}):

            def ends_in(topic: str, period: Path = period) -> dict[bytes, int]:
                name = str(period / f"{topic}.jsonl")
                return {to_json(user): ends.get(name, 0) for user, ends in users.items()}

            # Pacing events name only their request, so they go before the answers that lead to them.
            folder, requests = self.folder / period, dict[bytes, int]()
            for found in _find(folder / "recommendations.jsonl", USER_ID, ends_in("recommendations")):
                ids = (request for _, line in found for request in REQUEST_ID.findall(line))
                requests |= dict.fromkeys(ids, max(ends_in("pacing").values()))
                yield
            yield from self._blank(folder / "pacing.jsonl", REQUEST_ID, requests)
            for topic in ("recommendations", "requests", "events"):
                yield from self._blank(folder / f"{topic}.jsonl", USER_ID, ends_in(topic))

    def _blank(self, path: Path, field: re.Pattern[bytes], ends: Mapping[bytes, int]) -> Iterator[None]:
        with suppress(FileNotFoundError), path.open("r+b", buffering=0) as stream:
            for found in _find(path, field, ends):
                for start, line in found:
                    os.pwrite(stream.fileno(), b" " * len(line), start)
                yield
            stream.seek(0)
            while (piece := stream.read(SCAN_BYTES)).isspace():
                yield
            # A reader refuses a file that has no message.
            if not piece:
                self.close()
                path.unlink()


def _find(
    path: Path, field: re.Pattern[bytes], ends: Mapping[bytes, int]
) -> Iterator[list[tuple[int, bytes]]]:
    """For each piece of the file, the lines whose field has one of the values, and where they start."""
    last = max(ends.values(), default=0)
    with suppress(FileNotFoundError), path.open("rb") as stream:
        while (start := stream.tell()) < last and (piece := stream.read(SCAN_BYTES) + stream.readline()):
            places = (at.start() for at in field.finditer(piece) if start + at.start() < ends.get(at[1], 0))
            lines = {piece.rfind(b"\n", 0, place) + 1 for place in places}
            yield [(start + line, piece[line : piece.index(b"\n", line)]) for line in lines]


def _cut_unfinished_line(path: Path) -> None:
    """A process that is killed can leave one, which was never acknowledged."""
    length = 0
    with path.open("r+b") as stream:
        if path.stat().st_size:
            with mmap.mmap(stream.fileno(), 0) as content:
                length = content.rfind(b"\n") + 1
        stream.truncate(length)
    if not length:
        path.unlink()
