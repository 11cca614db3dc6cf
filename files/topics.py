"""Topics as JSON Lines files, one for each."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self, TypeVar

from pydantic import BaseModel, ValidationError

from slatepace.files.text import UNICODE, encoding_of, numbered_lines
from slatepace.schemas.errors import FileError, describe

OUTPUT_TOPICS = ("recommendations", "pacing", "fronts", "dead-letters")

Message = TypeVar("Message", bound=BaseModel)


class TopicWriter:
    """Writes NAME.jsonl.partial, and replaces an earlier run's files only when this one ends well."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._streams: dict[str, IO[bytes]] = {}

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        for topic in OUTPUT_TOPICS:
            self._open(topic)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for stream in self._streams.values():
            stream.close()
        for partial in (Path(stream.name) for stream in self._streams.values()):
            if failure is None:
                partial.replace(partial.with_suffix(""))
            elif not partial.stat().st_size:
                partial.unlink()

    def write(self, topic: str, message: BaseModel | bytes) -> None:
        stream = self._streams.get(topic) or self._open(topic)
        line = message if isinstance(message, bytes) else message.__pydantic_serializer__.to_json(message)
        stream.write(line + b"\n")

    def _open(self, topic: str) -> IO[bytes]:
        self._streams[topic] = (self.folder / f"{topic}.jsonl.partial").open("wb")
        return self._streams[topic]


def read_messages(path: Path, model: type[Message]) -> Iterator[Message]:
    """Reads a file that `replay` or `tail` wrote. A bad line stops it."""
    for number, line in numbered_lines(path, encoding_of(path, UNICODE)):
        try:
            if line.strip():
                yield model.model_validate_json(line)
        except ValidationError as error:
            raise FileError(f"{path}, line {number}: {describe(error)}") from None
