"""A worker with a model."""

from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.scorer import Model
from slatepace.engine.models.settings import TrainSettings
from slatepace.files.models import save_model
from support import against_replay, workload
from support.cluster import until


def test_a_real_log_gives_the_same_slates_on_kafka_and_in_a_replay(broker, data, tmp_path):
    assert against_replay.run(broker, tmp_path, data / "movielens-small", users=120, epochs=2) == []


def test_a_new_model_is_taken_and_a_broken_one_refused(bus, tmp_path):
    catalogue, path = workload.items(50), tmp_path / "model.safetensors"

    def publish(seed):
        scorer = SasrecScorer.untrained([item["item_id"] for item in catalogue], TrainSettings(seed=seed))
        save_model(path, Model(scorer))
        return scorer.version

    def served_version():
        return bus.client.recommend({"request_id": "r", "user_id": "u", "history": ["i1"]}).model_version

    first = publish(0)
    worker = bus.worker("--model", path, build_fronts=False).ready()
    bus.send("items", catalogue)
    bus.client.wait()
    assert served_version() == first

    path.write_bytes(path.read_bytes()[:1000])
    until(lambda: worker.metric("slatepace_model_reloads_total", outcome="refused"))
    assert served_version() == first

    second = publish(1)
    assert second != first
    until(lambda: served_version() == second)
