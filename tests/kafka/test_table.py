import random

import pytest
import rocksdict

from slatepace.streams.kafka.table import SharedOptions, Slice


def open_slice(folder, kept_bytes):
    db = rocksdict.Rdict(str(folder), SharedOptions().as_options())
    return db, Slice(db, folder, kept_bytes)


@pytest.mark.parametrize("kept_bytes", [0, 2000, 10**6])
def test_a_slice_reads_as_a_dict_however_much_it_keeps(tmp_path, kept_bytes):
    rng, plain, keys = random.Random(0), {}, [f"é{number}" for number in range(20)]
    _, store = open_slice(tmp_path, kept_bytes)
    for offset in range(300):
        changes = {
            key: rng.choice([None, rng.randbytes(rng.randrange(1, 3000))]) for key in rng.sample(keys, 3)
        }
        store.write(changes, offset)
        plain |= changes
        asked = rng.sample(keys, 5)
        assert [store.get(key) for key in asked] == [plain.get(key) for key in asked]
    assert dict(store.items()) == {key: value for key, value in plain.items() if value}


def test_what_was_just_written_is_read_without_rocksdb(tmp_path):
    db, store = open_slice(tmp_path, 1000)
    store.write({"old": bytes(500), "new": b"1" * 500}, 0)
    db.close()
    assert [store.get("new"), store.get("new")] == [b"1" * 500] * 2
    with pytest.raises(OSError, match="RocksDB"):
        store.get("old")
