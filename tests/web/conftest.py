import pytest

from support.api import Served


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("shared") / "data") as served:
        served.api.write("items", [{"item_id": name, "tags": [name]} for name in "abcde"])
        yield served


@pytest.fixture
def api(shared_server):
    """A server without tokens, with the items a to e and no rules."""
    yield shared_server.api
    shared_server.api.ok("DELETE", "/v1/policy")
