"""Hashes and random draws that are the same in every process, so that a retry repeats them."""

import hashlib

import numpy as np


def stable_hash(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(parts).encode(), digest_size=8).digest())


def stable_fraction(*parts: str) -> float:
    return (stable_hash(*parts) >> 11) / 2**53


def stable_generator(*parts: str) -> np.random.Generator:
    return np.random.default_rng(stable_hash(*parts))
