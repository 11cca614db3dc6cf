"""The errors that Slatepace raises. Each names the place and the cause."""

from pydantic import ValidationError

SHOWN_FAULTS = 5
SHOWN_CHARACTERS = 60


class SlatepaceError(ValueError):
    """The base of every error that a caller can put right. Commands print it without a traceback."""


class PolicyError(SlatepaceError):
    """A policy is invalid, or cannot be used with this catalogue."""


class MessageError(SlatepaceError):
    """An event, item or request is invalid."""


class FileError(SlatepaceError):
    """A log, catalogue or mapping file cannot be read."""


class ModelError(SlatepaceError):
    """A model cannot be trained, saved or loaded."""


class BrokerError(SlatepaceError):
    """Kafka cannot be reached, refused an action, or has topics that cannot be used."""


class StateError(SlatepaceError):
    """Stored state is damaged, or of a newer format than this version reads."""


class SettingsError(SlatepaceError):
    """A flag, environment variable or argument is invalid."""


def describe(error: ValidationError) -> str:
    """One line that names each bad field and what is wrong with it."""
    faults = []
    for fault in error.errors(include_url=False)[:SHOWN_FAULTS]:
        parts = (str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
        place = ".".join(part[:SHOWN_CHARACTERS] for part in parts)
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            cause = "unknown key"
        elif place and isinstance(fault["input"], str | float):
            cause += f" (got {repr(fault['input'])[:SHOWN_CHARACTERS]})"
        faults.append(f"{place}: {cause}" if place else cause)
    return "; ".join(faults)
