"""Hashes that are the same in every process and every release."""

import math
from fractions import Fraction
from itertools import pairwise
from numbers import Real

import numpy as np
import xxhash
from numpy.typing import NDArray

from rayprep.documents import Documents, Ids
from rayprep.errors import require

# MERGED curation/hashes

Hashes = NDArray[np.uint64]


def random_hashes(count: int, seed: int = 0) -> Hashes:
    """NumPy promises that a bit generator's raw output never changes."""
    return np.random.PCG64(seed).random_raw(count)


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


def contents_of(documents: Documents) -> list[bytes]:
    """Return the bytes of each document's ids and mask."""
    ids, width = documents.ids.tobytes(), documents.ids.itemsize
    mask, offsets = b"" if documents.mask is None else documents.mask.tobytes(), documents.offsets.tolist()
    return [ids[a * width : b * width] + mask[a:b] for a, b in pairwise(offsets)]


def content_hashes(documents: Documents) -> Hashes:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, contents_of(documents)), np.uint64, len(documents))


def token_digests(documents: Documents) -> NDArray[np.void]:
    """Return 16 bytes for each document's ids. That is long enough to need no second comparison."""
    contents = contents_of(Documents(documents.ids, documents.lengths))
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, contents)), "V16")


# MERGED curation/shares
# Dividing a total by weights, in exact arithmetic.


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


def quotas_of(available: list[int], shares: list[Fraction] | None, total: int | None) -> list[int]:
    """Return how many tokens a blend takes from each source.

    The default shares are the sources' sizes. The default total is the largest that repeats nothing.
    """
    shares = shares or [Fraction(size, sum(available)) for size in available]
    if total:
        return apportion(total, shares)
    most = min(size / share for size, share in zip(available, shares, strict=True) if share)
    return [math.floor(most * share) for share in shares]
