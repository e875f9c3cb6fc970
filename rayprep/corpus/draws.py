"""The arithmetic of random draws and weighted shares. It is the same in every process and every release."""

import math
from fractions import Fraction
from numbers import Real

import numpy as np
import xxhash
from numpy.typing import NDArray

from rayprep.documents import Ids
from rayprep.errors import require

Hashes = NDArray[np.uint64]


def scrambled(numbers: Ids, key: str) -> Hashes:
    """Return a random-looking hash of each number. Under one key, different numbers never get the same."""
    hashes = numbers.astype(np.uint64)
    for round_ in range(3):  # Each round is SplitMix64's finalizer, every step of which can be undone.
        hashes += np.uint64(xxhash.xxh3_64_intdigest(key.encode(), round_))
        for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            hashes ^= hashes >> np.uint64(shift)
            hashes *= np.uint64(multiplier)
        hashes ^= hashes >> np.uint64(31)
    return hashes


def bucket_of(hashes: Hashes, num_buckets: int) -> NDArray[np.int32]:
    """Cut the range of hashes into equal buckets, so that the buckets' order is the hashes' order."""
    return ((hashes >> 32) * num_buckets >> 32).astype(np.int32)


def shares_of(weights: list[float]) -> list[Fraction]:
    require(
        all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in weights)
        and any(weights),
        f"`weights` must be finite numbers, 0 or more, with at least one above 0, not {weights}",
    )
    exact = [Fraction(str(float(weight))) for weight in weights]  # 0.7 means exactly 7/10.
    total = sum(exact)
    return [weight / total for weight in exact]


def apportion(total: int, shares: list[Fraction]) -> list[int]:
    """Divide `total` by the shares. Round each count down, then add 1 to those that lost the most."""
    counts = [math.floor(total * share) for share in shares]
    by_remainder = sorted(range(len(shares)), key=lambda index: counts[index] - total * shares[index])
    for index in by_remainder[: total - sum(counts)]:
        counts[index] += 1
    return counts
