"""Opens whatever `--model` names."""

import pkgutil
import re
import sys
from pathlib import Path

import numpy as np

from slatepace.engine.models.scorer import Model, Scorer
from slatepace.files.model_file import read_model, save_model
from slatepace.schemas.errors import ModelError

__all__ = ["load_model", "save_model"]


def load_model(spec: str | Path, device: str = "cpu") -> Model:
    """Loads a model file, `hf:FOLDER_OR_NAME` or `package.module:name`, ready for its first request."""
    spec = str(spec)
    if Path(spec).is_file():
        model = read_model(Path(spec), device)
    elif spec.startswith("hf:"):
        from slatepace.files.language_model import read_language_model

        model = read_language_model(spec.removeprefix("hf:"), device)
    elif re.fullmatch(r"[\w.]+:[\w.]+", spec):
        model = _imported(spec)
    else:
        raise ModelError(f"{spec}: no such model file; give a file, package.module:name or hf:FOLDER")
    _rehearse(spec, model.scorer)
    return model


def _imported(spec: str) -> Model:
    # The entry stays, because the module may import its neighbours later.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(spec)
        if isinstance(found, type) or (callable(found) and not isinstance(found, Scorer)):
            found = found()
    except Exception as error:
        raise ModelError(f"{spec}: cannot be loaded ({type(error).__name__}: {error})") from error
    model = found if isinstance(found, Model) else Model(found)
    if not isinstance(model.scorer, Scorer):
        raise ModelError(
            f"{spec}: a {type(model.scorer).__name__} is no scorer; it needs version, items and start"
        )
    items = model.scorer.items
    if not len(items) or len(set(items)) < len(items) or not all(isinstance(item, str) for item in items):
        raise ModelError(f"{spec}: items should be distinct strings, at least one")
    if not isinstance(model.scorer.version, str):
        raise ModelError(f"{spec}: version should be a string")
    return model


def _rehearse(spec: str, scorer: Scorer) -> None:
    """Decodes one step, so that faults and compilation come at start-up and not in a request."""
    try:
        session = scorer.start([np.zeros(0, np.int64), np.zeros(1, np.int64)], 1)
        whole = session.score(None)
        session.advance(np.array([0, -1]))
        listed = session.score(np.array([[0, -1, 0]] * 2))
    except Exception as error:
        raise ModelError(f"{spec}: a trial request failed ({type(error).__name__}: {error})") from error
    for scores, shape in ((whole, (2, len(scorer.items))), (listed, (2, 3))):
        if not isinstance(scores, np.ndarray) or scores.shape != shape or not np.isfinite(scores).all():
            raise ModelError(f"{spec}: in a trial request, score should give a finite array of shape {shape}")
