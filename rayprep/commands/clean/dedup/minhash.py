"""Keys that similar documents probably share: bands of a one-permutation MinHash signature.

Each n-gram is hashed once. The hash's first bits choose a bin, and the signature is each bin's least hash.
Two documents agree on a bin with a probability that equals their similarity. A *sketch* is one bit of each
bin, which is enough to tell the likely pairs among many that share a key.
"""

import math
from collections.abc import Sequence

import numpy as np

from rayprep.commands.clean.hashing import random_hashes
from rayprep.corpus.draws import Hashes
from rayprep.documents import Documents, offsets_of

BIN_BITS = 7
BINS = 1 << BIN_BITS
RECALL_AT_THRESHOLD = 0.94
EMPTY = np.iinfo(np.uint64).max

_WEIGHTS = random_hashes(BINS, seed=1) | np.uint64(1)
# Each bin takes its value from the first filled one in its own random order, which starts with itself.
_DONORS = np.argsort(random_hashes(BINS * BINS, seed=2).reshape(BINS, BINS) * ~np.eye(BINS, dtype=bool))
_RANKS = np.ascontiguousarray(np.argsort(_DONORS).T, np.uint8)


def signatures_of(ngrams: Documents) -> Hashes:
    least, hashes = np.full((len(ngrams), BINS), EMPTY, np.uint64), ngrams.ids.view(np.uint64)
    bins = np.arange(0, least.size, BINS).repeat(ngrams.lengths) + (hashes >> (64 - BIN_BITS)).view(np.int64)
    np.minimum.at(least.ravel(), bins, hashes)

    is_filled = least != EMPTY
    num_filled = is_filled.sum(axis=1)
    if len(sparse := np.flatnonzero(num_filled < BINS)):
        filled = np.flatnonzero(is_filled[sparse]) % BINS
        ranks = np.minimum.reduceat(_RANKS[filled], offsets_of(num_filled[sparse])[:-1])
        least[sparse] = least.take(_DONORS.take(np.arange(BINS) * BINS + ranks) + sparse[:, None] * BINS)
    return least


def band_size(threshold: float) -> int:
    """Return the most bins that a band may have, if a pair at the threshold is still to be found."""
    recalls = {size: 1 - (1 - threshold**size) ** (BINS // size) for size in range(1, BINS + 1)}
    return max((size for size, recall in recalls.items() if recall >= RECALL_AT_THRESHOLD), default=1)


def band_keys(signatures: Hashes, size: int) -> Hashes:
    """Return a row of keys for each document, one for each band of this size."""
    weighted = signatures * _WEIGHTS
    keys: Hashes = np.add.reduceat(
        weighted[:, : BINS // size * size], range(0, BINS - size + 1, size), axis=1
    )
    return keys


def sketches_of(signatures: Sequence[Hashes]) -> Hashes:
    """Return one bit for each bin, as two integers a document. The signatures give them in turn."""
    bits = np.empty(signatures[0].shape, bool)
    for number, signature in enumerate(signatures):
        turns = slice(number, None, len(signatures))
        # A bin gets its own bit even if it has the value of another.
        bits[:, turns] = (signature[:, turns] * _WEIGHTS[turns]).view(np.int64) < 0
    return np.packbits(bits, axis=1).view(np.uint64)


def sketch_distance(similarity: float, deviations: float) -> int:
    """Return in how many bits such a pair's sketches differ, plus this many standard deviations."""
    chance = (1 - similarity) / 2
    return round(BINS * chance + deviations * math.sqrt(BINS * chance * (1 - chance)))
