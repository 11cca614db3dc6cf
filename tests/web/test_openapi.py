from support.api import TOKENS, Served, bearer
from support.fuzzing import assert_survives_fuzzing


def test_no_call_gets_a_server_error_or_an_undescribed_answer(tmp_path):
    with Served(tmp_path / "data", env=TOKENS) as served:
        served.api.ok("POST", "/v1/items", [{"item_id": n} for n in range(20)], headers=bearer("ADMIN"))
        assert_survives_fuzzing(served.api, tmp_path)
        assert served.logged("recommendations")
