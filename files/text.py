"""Opens a file whatever its compression and encoding."""

import gzip
import io
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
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
    # On a short text the detector can prefer a code page to sound UTF-8.
    if sample.decode(errors="replace").encode() == sample:
        if b"\0" not in sample:
            return "utf-8-sig"
        among = UNICODE
    guess = charset_normalizer.from_bytes(sample, cp_isolation=among, preemptive_behaviour=False).best()
    return "utf-8-sig" if guess is None or guess.encoding == "utf_8" else guess.encoding


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Bytes that do not decode come through as surrogates, so that only their own line is refused."""
    return enumerate(chain.from_iterable(_blocks(path, encoding)), 1)


def _blocks(path: Path, encoding: str) -> Iterator[list[str]]:
    """Whole lines, except that one over the limit is cut soon after it."""
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
        try:
            while block := text.read(SAMPLE_BYTES):
                block += (rest := text.readline(MAX_MESSAGE_BYTES + 1))
                while rest and not rest.endswith("\n"):
                    rest = text.readline(SAMPLE_BYTES)
                yield block.removesuffix("\n").split("\n")
        except UnicodeError as error:
            raise FileError(f"{path}: is not {encoding} text: {error}") from None


def read_toml(path: Path, model: type[Settings]) -> Settings:
    text = "\n".join(line for _, line in numbered_lines(path, encoding_of(path)))
    try:
        return validated(tomllib.loads(text), model, str(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FileError(f"{path}: not valid TOML: {error}") from None


def validated(given: Any, model: type[Settings], place: str) -> Settings:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise FileError(f"{place}: {describe(error)}") from None
