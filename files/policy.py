"""Policy files."""

import tomllib
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from slatepace.files.text import encoding_of, numbered_lines
from slatepace.schemas.errors import FileError, PolicyError, describe
from slatepace.schemas.learning import SIGNALS
from slatepace.schemas.policy import Policy

# How many lines are tried as the end of one statement.
MOST_TRIES = 20


def read_policy(path: Path | None) -> Policy:
    """The policy in a file, or without one the empty policy."""
    if path is None:
        return Policy()
    try:
        lines = numbered_lines(path, encoding_of(path))
        return parse_policy("\n".join(line.removesuffix("\n") for _, line in lines))
    except FileError as error:
        raise PolicyError(str(error)) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise PolicyError(f"{path}: not valid TOML: {error}") from None
    except PolicyError as error:
        raise PolicyError(f"{path}: {error}") from None


def read_policies(paths: Iterable[Path]) -> list[Policy]:
    """One policy for each surface."""
    found: dict[str, tuple[Path, Policy]] = {}
    for path in paths:
        policy = read_policy(path)
        if earlier := found.get(policy.name.casefold()):
            raise PolicyError(
                f"{earlier[0]} and {path} have the same name; give each the name of its surface"
            )
        found[policy.name.casefold()] = path, policy
    return [policy for _, policy in found.values()]


def parse_policy(text: str) -> Policy:
    """A policy from TOML. A `PolicyError` starts with the line of the first fault, if that has one."""
    try:
        return Policy.model_validate(tomllib.loads(text))
    except ValidationError as error:
        fault = error.errors()[0]
        line = _line_of(fault.get("ctx", {}).get("loc", fault["loc"]), text.split("\n"))
        raise PolicyError(f"line {line}: {describe(error)}" if line else describe(error)) from None


def _line_of(keys: Sequence[str | int], lines: list[str]) -> int:
    """The line of the statement that sets as much of this path as the file has, or 0.

    tomllib keeps no positions, so this finds the shortest start of the file that holds the path.
    """

    codes = (line.partition("#")[0].strip() for line in lines)
    ends = [number for number, code in enumerate(codes, 1) if code and not code.endswith(",")]

    def depth_by(line: int) -> int:
        first = bisect_left(ends, line)
        for end in ends[first : first + MOST_TRIES] if first < len(ends) else [len(lines)]:
            with suppress(tomllib.TOMLDecodeError):
                return _depth(keys, tomllib.loads("\n".join([*lines[:end], ""])))
        raise LookupError

    with suppress(LookupError):
        if deepest := depth_by(len(lines)):
            starts = [number for number, line in enumerate(lines, 1) if line.strip()[:1] not in ("", "#")]
            return starts[bisect_left(starts, deepest, key=depth_by)]
    return 0


def _depth(keys: Sequence[str | int], table: Any) -> int:
    """How many of the keys can be followed."""
    for depth, key in enumerate(keys):
        try:
            table = table[key]
        except (LookupError, TypeError):
            return depth
    return len(keys)


def write_policy(path: Path, policy: Policy) -> None:
    keys = policy.written_keys(with_nulls=False)
    if signals := keys.get("preferences", {}).get("signals"):
        changed = [name for name in signals if policy.preferences.signals[name] != SIGNALS[name]]
        keys["preferences"]["signals"] = {name: signals[name] for name in changed}
    path.write_text(tomli_w.dumps(keys), encoding="utf-8")
