"""A trained SASRec as a scorer. Serving on the CPU never imports torch."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.models.cpu_session import CpuSession, cpu_model
from slatepace.engine.models.kernels import CpuModel
from slatepace.engine.models.retrieval import ItemIndex, RetrievingSession, StatefulSession
from slatepace.engine.models.scorer import Session
from slatepace.engine.models.settings import TrainSettings
from slatepace.engine.models.weights import Weights, random_weights, shapes
from slatepace.engine.models.windows import latest_windows
from slatepace.schemas.errors import ModelError

if TYPE_CHECKING:
    from slatepace.engine.models.network import SasrecNetwork

RETRIEVE_ABOVE = 200_000


class SasrecScorer:
    """A `Scorer` that runs SASRec's weights on the CPU or a torch device."""

    def __init__(
        self, items: Sequence[str], weights: Weights, settings: TrainSettings, device: str = "cpu"
    ) -> None:
        for array, (name, shape) in zip(weights, shapes(len(items), settings).items(), strict=True):
            if array.shape != shape or array.dtype != np.float32:
                raise ModelError(f"{name} should be float32 {shape}, not {array.dtype} {array.shape}")
            if not np.isfinite(array).all():
                raise ModelError(f"{name} holds NaN or infinite weights")
        self.items, self.weights, self.settings = items, weights, settings
        digest = hashlib.sha256(json.dumps([list(items), settings.heads, settings.max_history]).encode())
        for array in weights:
            digest.update(array.data)
        self.version = digest.hexdigest()[:12]
        self._network = None if device == "cpu" else self.network(device)

    @classmethod
    def untrained(cls, items: Sequence[str], settings: TrainSettings) -> "SasrecScorer":
        return cls(items, random_weights(len(items), settings), settings, settings.device)

    def network(self, device: str = "cpu") -> "SasrecNetwork":
        """A copy of the model as a plain torch module."""
        from slatepace.engine.models.network import SasrecNetwork, checked_device

        return SasrecNetwork(self.weights, self.settings.heads).to(checked_device(device))

    def windows(self, histories: Sequence[Ints]) -> Ints:
        """The tokens that the network reads for these histories."""
        return latest_windows(histories, self.settings.max_history, opening=len(self.items))

    @cached_property
    def _cpu_model(self) -> CpuModel:
        return cpu_model(self.weights, self.settings.heads)

    @cached_property
    def _index(self) -> ItemIndex:
        return ItemIndex(self.weights)

    def start(self, histories: Sequence[Ints], slots: int) -> Session:
        session: StatefulSession
        if self._network is None:
            session = CpuSession(self._cpu_model, self.windows(histories), max(slots, 0))
        else:
            from slatepace.engine.models.torch_session import TorchSession

            session = TorchSession(self._network, self.windows(histories), slots)
        return RetrievingSession(session, self._index) if len(self.items) > RETRIEVE_ABOVE else session
