"""Text that is no prose, such as a grid, a maze or a string of DNA, as words that 5-grams can tell apart.

Its 5-grams would be too few: a grid of 0 and 1 has 32 whatever it shows, and a string is one word however
long. So it matches only as a whole, and counts in proportion to its length.
"""

import numpy as np
from numpy.typing import NDArray

from rayprep.curation.rolling import powers, whole_hashes
from rayprep.curation.words import Words
from rayprep.documents import Documents, Ids, offsets_of, positions_of

BASE = 0x9E3779B97F4A7C15
RECENT_WORDS = 16
PATTERN_WORDS = 8
"""A pattern is at least this many words in a row, each of which is among the recent ones before it."""
LONG_WORD, WORD_CHARACTERS = 16, 4
"""A word of this many characters or more counts as one word for every few."""


def with_patterns(words: Words) -> Documents:
    """Replace each pattern, and each long word, by a series of words that only the same one has."""
    hashes, offsets = words.hashes, offsets_of(words.lengths)
    starts, lengths = _patterns(words.documents)
    places = positions_of(starts, lengths)
    hashes[places] = _series(whole_hashes(Documents(hashes[places], lengths)), lengths)

    long = np.flatnonzero(words.sizes >= LONG_WORD)
    added = words.sizes[long].astype(np.int64) // WORD_CHARACTERS - 1
    lengths = np.diff(offsets + offsets_of(added)[long.searchsorted(offsets)])
    return Documents(np.insert(hashes, (long + 1).repeat(added), _series(hashes[long], added)), lengths)


def _patterns(words: Documents) -> tuple[Ids, NDArray[np.int64]]:
    """Return the start and the length of each."""
    # Short hashes are quicker to compare. Their first bits keep each document apart from the few before it.
    tags = (words.lengths > 0).cumsum().astype(np.uint32) << 27
    codes = (words.ids >> 37).astype(np.uint32) | tags.repeat(words.lengths)
    is_recent = np.zeros(len(codes) + 1, bool)
    for distance in range(1, RECENT_WORDS + 1):
        is_recent[distance:-1] |= codes[distance:] == codes[:-distance]
    starts, ends = np.flatnonzero(is_recent[1:] != is_recent[:-1]).reshape(-1, 2).T + 1
    is_pattern = ends - starts >= PATTERN_WORDS
    return starts[is_pattern], (ends - starts)[is_pattern]


def _series(hashes: Ids, lengths: Ids) -> Ids:
    steps = positions_of(np.ones_like(lengths), lengths)
    return np.asarray(hashes.repeat(lengths) * powers(BASE, lengths.max(initial=0) + 1)[steps])
