"""Decoding a slate under rules."""

from slatepace.engine.decoding.library import Slate, decode_slate
from slatepace.engine.decoding.rules import Bound, Cap

__all__ = ["Bound", "Cap", "Slate", "decode_slate"]
