"""How a long run tells of its progress."""

from collections.abc import Callable

# Called with a stage's name, and the share of that stage that is done.
Progress = Callable[[str, float], None]


def unreported(stage: str, done: float) -> None:
    pass
