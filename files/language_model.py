"""A Hugging Face causal language model, with the table that spells items in its tokens."""

from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import BaseModel, ConfigDict, Field, RootModel, StrictInt, ValidationError

from slatepace.engine.models.network import checked_device
from slatepace.engine.models.scorer import Model
from slatepace.engine.models.semantic_ids import SemanticIdScorer
from slatepace.schemas.errors import ModelError, describe
from slatepace.schemas.model_card import ModelCard

TABLE_FILE, OPTIONS_FILE = "semantic_ids.json", "slatepace.json"
Parsed = TypeVar("Parsed", bound=BaseModel)
Table = RootModel[dict[str, list[StrictInt]]]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")

    max_history: int = Field(50, ge=1)
    card: ModelCard = Field(default_factory=ModelCard)


def read_language_model(name: str, device: str) -> Model:
    """Takes a folder or a name on the Hub. Reads only safetensors, and runs no code from the model."""
    try:
        from transformers import AutoModelForCausalLM
    except ImportError:
        raise ModelError(f"hf:{name} needs the transformers extra: pip install 'transformers>=5'") from None
    place = checked_device(device)
    try:
        table = _parsed(name, TABLE_FILE, Table)
        if table is None:
            raise ModelError(f"has no {TABLE_FILE}, which maps each item id to its token ids")
        options = _parsed(name, OPTIONS_FILE, Options) or Options()
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
        network, loading = loaded
        if missing := loading["missing_keys"]:
            raise ModelError(f"its weights lack {min(missing)}")
        scorer = SemanticIdScorer(network.to(place), table.root, options.max_history)
        scorer.check_against_plain_pass()
    except Exception as error:  # transformers reports a bad folder with many unrelated types
        raise ModelError(f"hf:{name}: {error}") from error
    return Model(scorer, options.card)


def _parsed(name: str, file: str, schema: type[Parsed]) -> Parsed | None:
    from transformers.utils import cached_file

    path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    try:
        return schema.model_validate_json(Path(path).read_bytes()) if path else None
    except ValidationError as error:
        raise ModelError(f"{file}: {describe(error)}") from None
