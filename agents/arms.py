"""Which arm of an experiment a user is in, and random draws that a retry repeats."""

import hashlib

import numpy as np

from slatepace.schemas.policy import Arm, Policy


def stable_hash(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(parts).encode(), digest_size=8).digest())


def stable_fraction(*parts: str) -> float:
    return (stable_hash(*parts) >> 11) / 2**53


def stable_generator(*parts: str) -> np.random.Generator:
    return np.random.default_rng(stable_hash(*parts))


def arm_of(policy: Policy, user_id: str) -> Arm | None:
    if not policy.arm:
        return None
    place = stable_fraction(policy.experiment, user_id)
    for arm in policy.arm:
        place -= arm.share
        if place < 0:
            return arm
    return policy.arm[-1]
