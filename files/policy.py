"""Policy files."""

from pathlib import Path

import tomli_w

from slatepace.files.text import read_toml
from slatepace.schemas.errors import FileError, PolicyError
from slatepace.schemas.learning import SIGNALS
from slatepace.schemas.policy import Policy


def read_policy(path: Path | None) -> Policy:
    try:
        return Policy() if path is None else read_toml(path, Policy)
    except FileError as error:
        raise PolicyError(str(error)) from None


def write_policy(path: Path, policy: Policy) -> None:
    """Writes only the keys that differ from their defaults."""
    keys = policy.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    if signals := keys.get("preferences", {}).get("signals"):
        changed = [name for name in signals if policy.preferences.signals[name] != SIGNALS[name]]
        keys["preferences"]["signals"] = {name: signals[name] for name in changed}
    path.write_text(tomli_w.dumps(keys), encoding="utf-8")
