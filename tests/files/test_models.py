import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal

from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.scorer import Model
from slatepace.engine.models.semantic_ids import SemanticIdScorer
from slatepace.files.models import load_model, save_model
from slatepace.schemas.errors import ModelError
from slatepace.schemas.model_card import ModelCard
from support.scorers import language_model, names, random_sasrec, random_table, save_language_model

HISTORIES = [np.array([3, 4]), np.array([], int)]
CARD = ModelCard(consumed="always", repeat_rate=0.5, blend={"model": 0.7}, trained_until=1e9)
OWN = """
from examples.scorers.co_occurrence import CoOccurrence, breakfast
from slatepace.engine.models.scorer import Model
scorer = breakfast()
model = Model(scorer)
make_model = lambda: model
text = "no scorer"
twice = CoOccurrence(["a", "a"], [], "1")
numbered = CoOccurrence(["a"], [], 1)
short, broken = breakfast(), breakfast()
short.logits = short.logits[:, :2]
broken.start = lambda histories: None
"""


@pytest.fixture
def path(tmp_path):
    save_model(tmp_path / "model.safetensors", Model(random_sasrec(), CARD))
    return tmp_path / "model.safetensors"


@pytest.fixture
def own_module(root, tmp_path, monkeypatch):
    (tmp_path / "own_scorers.py").write_text(OWN)
    monkeypatch.syspath_prepend(root)
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("own_scorers", None)


def test_a_model_comes_back_as_saved(tmp_path):
    random, path = random_sasrec(), tmp_path / "new" / "a:b"
    scorer = SasrecScorer(['"é\n', *names(39)], random.weights, random.settings)
    save_model(path, Model(scorer, CARD))
    model = load_model(path)
    assert (model.card, model.scorer.items, model.scorer.version) == (CARD, scorer.items, scorer.version)
    assert_array_equal(model.scorer.start(HISTORIES, 0).score(None), scorer.start(HISTORIES, 0).score(None))


def test_a_format_1_file_opens_and_scores_as_it_did(root):
    """The file was trained on `walks(30)` with `SMALL`, and must never be rewritten."""
    model = load_model(root / "tests/fixtures/model-1.safetensors")
    assert (model.card, model.scorer.items) == (CARD, names(30))
    scores = model.scorer.start(HISTORIES, 0).score(None)
    assert scores[0].argmax() == 5
    assert_allclose(scores[:, 3:6], [[6.2236, 6.6927, 14.6764], [2.6271, 3.5283, 2.4521]], atol=1e-3)


def test_serving_on_the_cpu_never_imports_torch(path):
    code = "import sys; from slatepace.files.models import *; load_model(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    assert "numba" in modules and "torch" not in modules


def test_a_failed_save_leaves_the_old_model(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        save_model(path, Model(random_sasrec(10)))
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_damage_anywhere_in_the_weights_or_any_cut_is_noticed(path):
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(1000, 15_000, 997)]
    for content in (*flipped, *(whole[:cut] for cut in (0, 4, 100, -1)), b"user,item\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ModelError, match="corrupt"):
            load_model(path)


@pytest.mark.parametrize(
    ("changes", "metadata", "cause"),
    [
        ({}, None, "not a Slatepace model"),
        ({}, "2", "format 2 needs a newer"),
        ({"gain": np.full(16, np.nan, np.float32)}, "1", "gain holds NaN"),
        ({"gain": np.ones(3, np.float32)}, "1", r"gain should be float32 \(16,\)"),
        ({"gain": None}, "1", "corrupt.*gain"),
        ({"description": np.frombuffer(b"{}", np.uint8)}, "1", "corrupt description"),
    ],
)
def test_an_unusable_file_is_named_with_its_fault(path, changes, metadata, cause):
    tensors = {
        key: array
        for key, array in (safetensors.numpy.load_file(path) | changes).items()
        if array is not None
    }
    safetensors.numpy.save_file(tensors, path, metadata and {"slatepace_format": metadata})
    with pytest.raises(ModelError, match=f"model.safetensors: .*{cause}"):
        load_model(path)


@pytest.mark.usefixtures("own_module")
@pytest.mark.parametrize("name", ["scorer", "model", "breakfast", "make_model"])
def test_an_import_path_names_a_scorer_a_model_or_a_factory(name):
    scorer = load_model(f"own_scorers:{name}").scorer
    assert scorer.items[scorer.start([np.array([0])], 0).score(None).argmax()] == "butter"


@pytest.mark.usefixtures("own_module")
@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("missing.safetensors", "no such model file"),
        (".", "no such model file"),
        ("no_such_module:scorer", "No module named"),
        ("own_scorers:absent", "has no attribute"),
        ("own_scorers:CoOccurrence", "required positional"),
        ("own_scorers:text", "a str is no scorer"),
        ("own_scorers:twice", "distinct"),
        ("own_scorers:numbered", "version should be a string"),
        ("own_scorers:short", r"shape \(2, 4\)"),
        ("own_scorers:broken", "trial request failed"),
    ],
)
def test_a_bad_spec_is_a_plain_error(spec, cause):
    with pytest.raises(ModelError, match=cause):
        load_model(spec)


def test_a_hugging_face_folder_scores_as_the_model_that_was_saved(tmp_path):
    spec, direct = save_language_model(tmp_path), SemanticIdScorer(language_model(), random_table())
    scorer = load_model(spec).scorer
    assert_allclose(scorer.start(HISTORIES, 0).score(None), direct.start(HISTORIES, 0).score(None), atol=1e-5)
    assert scorer.version == direct.version
    (tmp_path / "slatepace.json").write_text(f'{{"max_history": 1, "card": {CARD.model_dump_json()}}}')
    model = load_model(spec)
    assert (model.card, model.scorer.max_history) == (CARD, 1)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("semantic_ids.json", None, "has no semantic_ids.json"),
        ("semantic_ids.json", b'{"a": "b"}', "semantic_ids.json: a"),
        ("slatepace.json", b'{"history": 3}', "history: unknown key"),
        ("model.safetensors", b"broken", "header"),
        ("model.safetensors", safetensors.numpy.save({"other": np.ones(1)}), "weights lack"),
        ("config.json", b'{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}', "custom code"),
    ],
)
def test_a_bad_hugging_face_folder_is_a_plain_error(tmp_path, file, content, cause):
    spec = save_language_model(tmp_path)
    (tmp_path / file).write_bytes(content) if content else (tmp_path / file).unlink()
    with pytest.raises(ModelError, match=cause):
        load_model(spec)


def test_pickled_weights_are_never_read(tmp_path):
    spec = save_language_model(tmp_path)
    torch.save(safetensors.torch.load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ModelError, match="safetensors"):
        load_model(spec)


def test_without_transformers_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ModelError, match="needs the transformers extra"):
        load_model(f"hf:{tmp_path}")
