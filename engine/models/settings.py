"""The size of a SASRec and how it is trained."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator


class TrainSettings(BaseModel):
    """The settings of `train_sasrec`.

    Args:
        width: The size of an embedding. It must be a multiple of `heads`.
        blocks: The number of attention blocks.
        heads: The number of attention heads in a block.
        max_history: How many of a user's newest items the model reads.
        dropout: The share of activations dropped in training.
        learning_rate: Adam's step size.
        batch_size: Windows of history in one step.
        epochs: The most epochs to run.
        patience: How many epochs without a gain end training.
        warm_epochs: The epochs to run when continuing from an earlier model.
        negatives: How many items the sampled softmax draws at each step.
        seed: Fixes the first weights and the order of training.
        device: `cpu`, `cuda` or `cuda:N`.

    Raises:
        pydantic.ValidationError: A setting is unknown or out of range.

    >>> TrainSettings(width=32).heads
    2
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    width: int = Field(64, ge=2, le=2048)
    blocks: int = Field(2, ge=1, le=32)
    heads: int = Field(2, ge=1, le=64)
    max_history: int = Field(50, ge=1, le=2048)
    dropout: float = Field(0.2, ge=0, le=0.9)
    learning_rate: float = Field(0.004, gt=0, le=1)
    batch_size: int = Field(32, ge=1)
    epochs: int = Field(40, ge=1)
    patience: int = Field(3, ge=1)
    warm_epochs: int = Field(3, ge=1)
    negatives: int = Field(512, ge=1)
    seed: int = Field(0, ge=0, lt=2**63)
    device: Annotated[str, StringConstraints(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        return self
