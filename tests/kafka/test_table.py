import random

import pytest

from slatepace.streams.kafka.table import PartitionStore, SharedOptions, Store


def open_store(folder, kept_bytes):
    db = SharedOptions().open(folder)
    return db, PartitionStore(db, folder, kept_bytes)


@pytest.mark.parametrize("kept_bytes", [0, 2000, 10**6])
def test_a_store_reads_as_a_dict_however_much_it_keeps(tmp_path, kept_bytes):
    rng, plain, keys = random.Random(0), {}, [f"é{number}" for number in range(20)]
    db, store = open_store(tmp_path, kept_bytes)
    for offset in range(300):
        changes = {
            key: rng.choice([None, b"\x01" + rng.randbytes(rng.randrange(3000))])
            for key in rng.sample(keys, 3)
        }
        store.write(store.fitted(changes, largest=1000), offset)
        plain |= changes
        asked = rng.sample(keys, 5)
        assert [store.get(key) for key in asked] == [plain.get(key) for key in asked]
    assert dict(store.items()) == {key: value for key, value in plain.items() if value}
    store.write(store.fitted(dict.fromkeys(keys), largest=1000), 300)
    assert list(db.keys()) == [Store.offset_key]


def test_a_database_keeps_its_tuning_when_it_is_opened_again(tmp_path):
    for _ in range(2):
        db = SharedOptions().open(tmp_path)
        assert db.property_int_value("rocksdb.block-cache-capacity") == 32 * 2**20
        db.close()


def test_a_partition_that_comes_back_opens_while_old_work_still_holds_its_database(tmp_path):
    options = SharedOptions()
    options.in_use.add(old := PartitionStore(options.open(tmp_path), tmp_path, 0))
    old.write({"key": b"\x01"}, 0)
    assert PartitionStore(options.open(tmp_path), tmp_path, 0).get("key") == b"\x01"
    del old
    assert SharedOptions().open(tmp_path).get(b"key") == b"\x01"


def test_what_was_just_written_is_read_without_rocksdb(tmp_path):
    db, store = open_store(tmp_path, 1000)
    store.write({"old": bytes(500), "new": b"1" * 500}, 0)
    db.close()
    assert [store.get("new"), store.get("new")] == [b"1" * 500] * 2
    with pytest.raises(OSError, match="RocksDB"):
        store.get("old")
