"""Tells a misspelt name from one that is simply unknown."""

from collections.abc import Iterable

from rapidfuzz.distance import OSA

from slatepace.schemas.fields import MAX_ID_LENGTH, plain_name

# Shorter names, such as "pdp" and "plp", differ by one letter on purpose.
ONE_SLIP_FROM, TWO_SLIPS_FROM = 4, 9


def near_spelling(given: str, names: Iterable[str]) -> str | None:
    """The name that `given` is a slip of the hand away from, if any.

    >>> near_spelling("filters", ["k", "filter"]), near_spelling("trace_id", ["user_id"])
    ('filter', None)
    """
    plain = plain_name(given[:MAX_ID_LENGTH])
    for name in names:
        real = plain_name(name)
        slips = (len(real) >= ONE_SLIP_FROM) + (len(real) >= TWO_SLIPS_FROM)
        if OSA.distance(plain, real, score_cutoff=slips) <= slips:
            return name
    return None
