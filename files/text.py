"""Opens a file whatever its compression and encoding."""

import gzip
import io
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import charset_normalizer
from pydantic import BaseModel, ValidationError

from slatepace.schemas.errors import FileError, describe
from slatepace.schemas.fields import MAX_MESSAGE_BYTES

GZIP_MAGIC = b"\x1f\x8b"
SAMPLE_BYTES = 1 << 20
UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_32"]
UNICODE_OR_WINDOWS = [*UNICODE, "cp1252"]

Settings = TypeVar("Settings", bound=BaseModel)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    if not path.is_file():
        cause = "is a folder or a pipe, not a file" if path.exists() else "no such file"
        raise FileError(f"{path}: {cause}")
    with path.open("rb") as stream:
        try:
            is_packed = stream.peek().startswith(GZIP_MAGIC)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_packed else stream
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FileError(f"{path}: damaged gzip file: {error}") from None


def encoding_of(path: Path, among: list[str] = UNICODE_OR_WINDOWS) -> str:
    with open_bytes(path) as stream:
        sample = bytearray(stream.read(SAMPLE_BYTES))
        while not sample[-1:].isascii() and (rest_of_character := stream.read(4)):
            sample += rest_of_character
    guess = charset_normalizer.from_bytes(sample, cp_isolation=among, preemptive_behaviour=False).best()
    return "utf-8-sig" if guess is None or guess.encoding == "utf_8" else guess.encoding


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Bytes that do not decode come through as surrogates, so that only their own line is refused."""
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_MESSAGE_BYTES + 1), ""), 1):
                rest = line
                while len(rest) > MAX_MESSAGE_BYTES and not rest.endswith("\n"):
                    rest = text.readline(MAX_MESSAGE_BYTES + 1)
                yield number, line
        except UnicodeError as error:
            raise FileError(f"{path}: is not {encoding} text: {error}") from None


def read_toml(path: Path, model: type[Settings]) -> Settings:
    text = "".join(line for _, line in numbered_lines(path, encoding_of(path)))
    try:
        return validated(tomllib.loads(text), model, str(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FileError(f"{path}: not valid TOML: {error}") from None


def validated(given: Any, model: type[Settings], place: str) -> Settings:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise FileError(f"{place}: {describe(error)}") from None
