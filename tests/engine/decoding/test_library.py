import numpy as np
import pytest

from slatepace.engine.decoding import Bound, Cap, decode_slate
from slatepace.schemas.errors import PolicyError, SettingsError

SCORES, MATCHES = [4, 3, 2, 1], [True, False, True, False]


@pytest.mark.parametrize(
    "keys",
    [
        ["a", "a", None, None],
        np.array(["a", "a", "", ""]),
        [["a", "b", "b"], ["b"], [], ["c"]],
        [0, 0, -1, -1],
        np.array([[5, 5], [5, -1], [-1, -1], [-1, -1]]),
        [1.0, 1.0, np.nan, np.nan],
    ],
)
def test_a_cap_takes_strings_numbers_and_lists(keys):
    slate = decode_slate(SCORES, 3, [Cap(keys, at_most=1)])
    assert slate.items.tolist() == [0, 2, 3] and slate.outcomes[0].met


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (Bound(MATCHES, at_least=0.3), "counts whole items, not 0.3"),
        (Bound(np.array(MATCHES, float), at_most=0.5), "counts whole items, not 0.5"),
        (Cap(list("abcd"), 0.2), "counts whole items, not 0.2"),
        (Bound(MATCHES, at_least=1, first=0), "counted from 1"),
        (Bound(list("abcd"), at_least=1), "needs one number"),
    ],
)
def test_a_faulty_rule_is_refused(rule, cause):
    with pytest.raises(PolicyError, match=f"rule 1 .*{cause}"):
        decode_slate(SCORES, 2, [rule])


def test_an_unknown_decoder_is_refused():
    with pytest.raises(SettingsError, match="default, spdd-paper"):
        decode_slate(SCORES, decoder="paper")
