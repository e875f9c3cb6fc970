"""The two meanings of "duplicate". Each is a class with the same three methods.

`keys` gives a row of keys and a sketch for each document, which find its candidates. The first key stands for
all its words. `prepare` gives documents in the form that `similarity` takes. That compares the documents at
some positions in pairs, and a result below the threshold may be too low.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayprep.commands.clean.dedup.layout import Layouts
from rayprep.commands.clean.dedup.minhash import BINS, band_keys, band_size, signatures_of, sketches_of
from rayprep.commands.clean.dedup.similarity import (
    PROMPT_ENDS,
    NgramSets,
    compared_parts,
    compared_words,
    content_hashes,
    exchanges_of,
    ngrams_of,
)
from rayprep.commands.clean.words import Vocabulary
from rayprep.corpus.draws import Hashes
from rayprep.corpus.frames import unframed
from rayprep.documents import Documents, Ids


@dataclass(frozen=True)
class ExactComparison:
    framing: list[int]
    """The tokens around a text, such as EOS, in which the corpora may differ. They are left out."""
    threshold = 1.0
    num_keys = 1

    def keys(self, documents: Documents) -> tuple[Hashes, Hashes]:
        hashes = content_hashes(unframed(documents, self.framing))
        return hashes[:, None], np.zeros((len(documents), 2), np.uint64)

    def prepare(self, documents: Documents) -> Any:
        return np.array(unframed(documents, self.framing).contents(), object)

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
        """That is 18 at the default threshold and 44 at 0.5, or about twice as many with masks."""
        return 2 + BINS // self._band_size * (1 + self.has_masks)

    def keys(self, documents: Documents) -> tuple[Hashes, Hashes]:
        # A long system prompt decides most keys of the whole, and a closing instruction those of the end.
        parts = [documents, exchanges_of(documents, PROMPT_ENDS[0])] if self.has_masks else [documents]
        words = [compared_words(part, self.vocabulary) for part in parts]
        signatures = [signatures_of(ngrams_of(part)) for part in words]
        bands = [band_keys(part, self._band_size) for part in signatures]
        # Many documents may differ only in their layout or their mask, so an exact copy gets a key too.
        keys = np.column_stack([content_hashes(words[0]), content_hashes(documents), *bands])
        return keys, sketches_of(signatures)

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
