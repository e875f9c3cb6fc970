"""Hashes that are the same in every process and every release."""

from itertools import pairwise

import numpy as np
import xxhash
from numpy.typing import NDArray

from rayprep.documents import Documents, Ids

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
