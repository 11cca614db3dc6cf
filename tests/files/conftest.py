import pytest

from slatepace.files.mapping import load_mapping


@pytest.fixture
def save(tmp_path):
    def write(content, name="events.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def mapping(save):
    return lambda text="", **flags: load_mapping(save(text, "mapping.toml"), **flags)
