"""A SASRec on disk: one safetensors file, which holds no code."""

import os
import secrets
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, Field, ValidationError

from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.scorer import Model
from slatepace.engine.models.settings import TrainSettings
from slatepace.engine.models.weights import Weights
from slatepace.schemas.errors import ModelError, describe
from slatepace.schemas.model_card import ModelCard

FORMAT_KEY, FORMAT = "slatepace_format", 1


class Description(BaseModel):
    """Stored as a tensor of JSON bytes, since a safetensors header is too small for a large vocabulary."""

    version: str
    settings: TrainSettings
    card: ModelCard
    items: list[str] = Field(min_length=1)


def save_model(path: str | Path, model: Model) -> None:
    """Writes a model file in one step, so that a worker which watches it never reads half a model.

    Args:
        path: The file to write or replace. Missing folders are made.
        model: A trained SASRec, with its card.

    Returns:
        Nothing. The file is on disk by then.

    Raises:
        ModelError: The model's scorer is not a SASRec.
        OSError: The file cannot be written.

    >>> import tempfile
    >>> from slatepace.engine.models.training import train_sasrec
    >>> scorer = train_sasrec([np.array([0, 1, 0])], ["bread", "jam"], TrainSettings(width=8, epochs=1))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(path := Path(folder, "model.safetensors"), Model(scorer))
    ...     list(read_model(path, "cpu").scorer.items)
    ['bread', 'jam']
    """
    path, scorer = Path(path), model.scorer
    if not isinstance(scorer, SasrecScorer):
        raise ModelError(f"only a SASRec can be saved as a model file, not a {type(scorer).__name__}")
    description = Description(
        version=scorer.version, settings=scorer.settings, card=model.card, items=list(scorer.items)
    )
    described = {"description": np.frombuffer(description.model_dump_json().encode(), np.uint8)}
    content = safetensors.numpy.save(scorer.weights._asdict() | described, {FORMAT_KEY: str(FORMAT)})
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_model(path: Path, device: str) -> Model:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            found = (file.metadata() or {}).get(FORMAT_KEY)
            if found is None:
                raise ModelError("not a Slatepace model; make one with `slatepace train`")
            if found != str(FORMAT):
                raise ModelError(f"model format {found} needs a newer Slatepace; this one reads {FORMAT}")
            description = Description.model_validate_json(file.get_tensor("description").tobytes())
            weights = Weights(*map(file.get_tensor, Weights._fields))
        scorer = SasrecScorer(description.items, weights, description.settings, device)
    except (safetensors.SafetensorError, TypeError) as error:
        raise ModelError(f"{path}: corrupt, or not a safetensors file ({error})") from None
    except ValidationError as error:
        raise ModelError(f"{path}: corrupt description ({describe(error)})") from None
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    if scorer.version != description.version:
        raise ModelError(
            f"{path}: corrupt; its content hashes to {scorer.version}, not {description.version}"
        )
    return Model(scorer, description.card)
