"""The two meanings of "duplicate". Each gives the keys that find candidates, and the check that decides."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rayprep.commands.clean.dedup.lines import Layouts
from rayprep.commands.clean.dedup.similarity import (
    PROMPT_ENDS,
    NgramSets,
    compared_parts,
    compared_words,
    exchanges_of,
    ngrams_of,
)
from rayprep.commands.clean.words import Vocabulary
from rayprep.corpus.draws import Hashes, content_hashes, contents_of, random_hashes
from rayprep.documents import Documents, Ids, offsets_of

# MERGED curation/minhash
# Keys that similar documents probably share: bands of a one-permutation MinHash signature.
#
# Each n-gram is hashed once. The hash's first bits choose a bin, and the signature is each bin's least hash.
# Two documents agree on a bin with a probability that equals their similarity. A *sketch* is one bit of
# each bin, which is enough to tell the likely pairs among many that share a key.

BIN_BITS = 7
BINS = 1 << BIN_BITS
RECALL_AT_THRESHOLD = 0.94
EMPTY = np.iinfo(np.uint64).max

_WEIGHTS = random_hashes(BINS, seed=1) | np.uint64(1)
# Each bin takes its value from the first filled one in its own random order, which starts with itself.
_DONORS = np.argsort(random_hashes(BINS * BINS, seed=2).reshape(BINS, BINS) * ~np.eye(BINS, dtype=bool))
_RANKS = np.ascontiguousarray(np.argsort(_DONORS).T, np.uint8)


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


# MERGED curation/comparisons


class Comparison(Protocol):
    @property
    def threshold(self) -> float: ...

    @property
    def num_keys(self) -> int: ...

    def keys(self, documents: Documents) -> tuple[Hashes, Hashes]:
        """Return a row of keys and a sketch for each document. The first key stands for all its words."""

    def prepare(self, documents: Documents) -> Any:
        """Return the documents in the form that `similarity` takes."""

    def similarity(self, left: Any, lefts: Ids, right: Any, rights: Ids) -> NDArray[np.float64]:
        """Compare the documents at these positions in pairs. A result below the threshold may be too low."""


@dataclass(frozen=True)
class ExactComparison:
    unframed: Callable[[Documents], Documents]
    """Leaves out the tokens around a text, such as EOS, in which the corpora may differ."""
    threshold = 1.0
    num_keys = 1

    def keys(self, documents: Documents) -> tuple[Hashes, Hashes]:
        return content_hashes(self.unframed(documents))[:, None], np.zeros((len(documents), 2), np.uint64)

    def prepare(self, documents: Documents) -> Any:
        return np.array(contents_of(self.unframed(documents)), object)

    def similarity(self, left: Any, lefts: Ids, right: Any, rights: Ids) -> NDArray[np.float64]:
        return np.asarray(left[lefts] == right[rights], np.float64)


class _Part(NamedTuple):
    documents: Documents
    ngrams: NgramSets


@dataclass(frozen=True)
class NearComparison:
    vocabulary: Vocabulary
    threshold: float
    has_masks: bool

    @functools.cached_property
    def _band_size(self) -> int:
        return band_size(self.threshold)

    @property
    def num_keys(self) -> int:
        return 2 + BINS // self._band_size * (1 + self.has_masks)

    def keys(self, documents: Documents) -> tuple[Hashes, Hashes]:
        # A long system prompt decides most keys of the whole, and a closing instruction those of the end.
        parts = [documents, exchanges_of(documents, PROMPT_ENDS[0])] if self.has_masks else [documents]
        words = [compared_words(part, self.vocabulary) for part in parts]
        signatures = [signatures_of(ngrams_of(part)) for part in words]
        bands = [band_keys(part, self._band_size) for part in signatures]
        # Many documents may differ only in their layout or their mask, so an exact copy gets a key too.
        return np.column_stack([content_hashes(words[0]), content_hashes(documents), *bands]), sketches_of(
            signatures
        )

    def prepare(self, documents: Documents) -> list[_Part]:
        return [
            _Part(part, NgramSets.of(compared_words(part, self.vocabulary)))
            for part in compared_parts(documents)
        ]

    def similarity(self, left: Any, lefts: Ids, right: Any, rights: Ids) -> NDArray[np.float64]:
        least = np.ones(len(lefts))
        for number in range(max(len(left), len(right))):
            mine, theirs = (parts[min(number, len(parts) - 1)] for parts in (left, right))
            open_ = np.flatnonzero(least >= self.threshold)
            found = mine.ngrams.similarity(lefts[open_], theirs.ngrams, rights[open_], self.threshold)
            least[open_] = np.minimum(least[open_], found)
            if len(open_ := open_[found >= self.threshold]):
                my_layouts, my_places = self._layouts(mine, lefts[open_])
                agreement = my_layouts.agreement(my_places, *self._layouts(theirs, rights[open_]))
                least[open_] *= agreement >= self.threshold
        return least

    def _layouts(self, part: _Part, positions: Ids) -> tuple[Layouts, Ids]:
        """Return the layouts of these documents, and the place of each among them."""
        chosen, places = np.unique(positions, return_inverse=True)
        return Layouts.of(*self.vocabulary.text(part.documents.take(chosen))), places
