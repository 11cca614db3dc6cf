"""The error for input that a user can put right."""

from pydantic import ValidationError

SHOWN_FAULTS = 5
SHOWN_CHARACTERS = 60


class InputError(ValueError):
    """Names the place and the cause. Commands print it without a traceback."""


def describe(error: ValidationError) -> str:
    """One line that names each bad field and what is wrong with it."""
    faults = []
    for fault in error.errors(include_url=False)[:SHOWN_FAULTS]:
        place = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            cause = "unknown key"
        elif place and isinstance(fault["input"], str | float):
            cause += f" (got {repr(fault['input'])[:SHOWN_CHARACTERS]})"
        faults.append(f"{place}: {cause}" if place else cause)
    return "; ".join(faults)
