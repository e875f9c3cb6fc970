"""How alike two documents are: the Jaccard index of their sets of word 5-grams."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from rayprep.commands.clean.hashing import BASE, powers, whole_hashes
from rayprep.commands.clean.words import Vocabulary, Words, words_in
from rayprep.corpus.draws import Hashes
from rayprep.documents import Documents, Ids, batches_of, offsets_of, positions_of
from rayprep.work.exchange import starts_run

SERIES_BASE = 0x9E3779B97F4A7C15
RECENT_WORDS = 16
PATTERN_WORDS = 8
"""A pattern is at least this many words in a row, each of which is among the recent ones before it."""
LONG_WORD, WORD_CHARACTERS = 16, 4
"""A word of this many characters or more counts as one word for every few."""


NGRAM_WORDS = 5
LENGTHENING = 4
PROMPT_ENDS = [int(48 * 1.5**power) for power in range(20)]
"""The tokens do not say where a system prompt ends. But one of these lengths is close to that of the rest."""
HASH_BITS = 48  # The other 16 bits of a key hold the number of its document.
BATCH_NGRAMS = 1 << 18


def content_hashes(documents: Documents) -> Hashes:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, documents.contents()), np.uint64, len(documents))


def compared_words(documents: Documents, vocabulary: Vocabulary) -> Documents:
    """A document in which no word was found has the hash of its tokens instead."""
    words = _with_patterns(words_in(*vocabulary.text(documents), has_symbols=True))
    if len(wordless := np.flatnonzero(words.lengths == 0)):
        filled = np.insert(words.ids, words.offsets[wordless], content_hashes(documents.take(wordless)))
        words = Documents(filled, np.maximum(words.lengths, 1))
    return words


def ngrams_of(words: Documents, size: int = NGRAM_WORDS) -> Documents:
    """A shorter document is one n-gram."""
    starts, lengths = words.offsets[:-1], np.maximum(words.lengths - size + 1, 1)
    hashes, short = run_hashes(words.ids, size), np.flatnonzero(words.lengths < size)
    hashes[starts[short]] = whole_hashes(words.take(short))
    return Documents(np.delete(hashes, positions_of(starts + lengths, words.lengths - lengths)), lengths)


def run_hashes(words: Ids, length: int) -> Hashes:
    """Return the hash of the `length` words from each position on. Zeros stand in for words past the end."""
    return _doubled(np.concatenate([words, np.zeros(length - 1, np.uint64)], dtype=np.uint64), length)


def _doubled(words: Hashes, length: int) -> Hashes:
    """Two runs make one of twice the length, so a long run takes only a few steps."""
    if length == 1:
        return words
    step = 1 if length % 2 else length // 2
    heads = _doubled(words, length - step)
    runs = heads[:-step] * np.uint64(pow(BASE, step, 1 << 64))
    runs += words[length - 1 :] if length % 2 else heads[step:]
    return runs


def exchanges_of(documents: Documents, prompt_tokens: int) -> Documents:
    """Return each conversation from this many tokens before its first reply on."""
    assert documents.mask is not None
    starts, ends = documents.offsets[:-1], documents.offsets[1:]
    supervised = np.append(np.flatnonzero(documents.mask), ends[-1:])
    firsts = np.minimum(supervised[supervised.searchsorted(starts)], ends) - prompt_tokens
    return documents.with_tokens(np.arange(len(documents.ids)) >= firsts.repeat(documents.lengths))


def compared_parts(documents: Documents) -> Iterator[Documents]:
    """Two conversations must be alike as wholes, in their replies, and in ever longer ends of their prompts.

    The parts stop when the prompts are whole, since all later ones would be the same.
    """
    yield documents
    if documents.mask is not None:
        yield documents.with_tokens(documents.mask != 0)
        for prompt_tokens in PROMPT_ENDS:
            exchanges = exchanges_of(documents, prompt_tokens)
            yield exchanges.with_tokens(np.asarray(exchanges.mask) == 0)
            if len(exchanges.ids) == len(documents.ids):
                return


@dataclass(frozen=True)
class HashSets:
    """A set of hashes for each of up to 65,536 documents, as one sorted array."""

    keys: Hashes
    sizes: NDArray[np.int64]

    @classmethod
    def of(cls, hashes: Documents) -> Self:
        assert len(hashes) <= 1 << (64 - HASH_BITS)
        tags = np.arange(len(hashes), dtype=np.uint64) << HASH_BITS
        keys: Any = tags.repeat(hashes.lengths) | hashes.ids.view(np.uint64) >> (64 - HASH_BITS)
        keys.sort()
        keys = keys[starts_run(keys)]
        return cls(keys, np.diff(keys.searchsorted(tags), append=len(keys)))

    def shared(self, mine: Ids, other: Self, theirs: Ids) -> NDArray[np.int64]:
        """Count the hashes that each of my documents has in common with one of theirs."""
        counts, starts = np.zeros(len(mine), np.int64), offsets_of(other.sizes)
        filled = np.flatnonzero(self.sizes[mine] * other.sizes[theirs])
        for batch in batches_of(other.sizes[theirs[filled]], BATCH_NGRAMS):
            pairs = filled[batch]
            sizes = other.sizes[theirs[pairs]]
            keys = other.keys.take(positions_of(starts[theirs[pairs]], sizes))
            keys ^= ((mine[pairs] ^ theirs[pairs]).astype(np.uint64) << HASH_BITS).repeat(sizes)
            is_shared = self.keys.take(self.keys.searchsorted(keys), mode="clip") == keys
            counts[pairs] = np.add.reduceat(is_shared, offsets_of(sizes)[:-1], dtype=np.int64)
        return counts


@dataclass(frozen=True)
class NgramSets:
    words: Documents
    ngram_words: int
    sets: HashSets

    @classmethod
    def of(cls, words: Documents, ngram_words: int = NGRAM_WORDS) -> Self:
        return cls(words, ngram_words, HashSets.of(ngrams_of(words, ngram_words)))

    def similarity(self, mine: Ids, other: Self, theirs: Ids, least: float) -> NDArray[np.float64]:
        """Compare each of my documents with one of theirs. A similarity below `least` may be given as 0.

        Two long logs or tables may have the same few n-grams in another order. So if most n-grams of a
        document are repeats, longer ones must agree too.
        """
        found = self._jaccard(mine, other, theirs, least)
        is_unsure = (found >= least) & (self._is_repetitive(mine) | other._is_repetitive(theirs))
        if is_unsure.any():
            (left, lefts), (right, rights) = self._longer(mine[is_unsure]), other._longer(theirs[is_unsure])
            found[is_unsure] = np.minimum(found[is_unsure], left.similarity(lefts, right, rights, least))
        return found

    def _is_repetitive(self, positions: Ids) -> NDArray[np.bool_]:
        return np.asarray(2 * self.sets.sizes[positions] <= self.words.lengths[positions] - self.ngram_words)

    def _longer(self, positions: Ids) -> tuple[Self, Ids]:
        """Return the sets of these documents' longer n-grams, and the place of each among them."""
        chosen, places = np.unique(positions, return_inverse=True)
        return self.of(self.words.take(chosen), self.ngram_words * LENGTHENING), places

    def _jaccard(self, mine: Ids, other: Self, theirs: Ids, least: float) -> NDArray[np.float64]:
        my_sizes, their_sizes = self.sets.sizes[mine], other.sets.sizes[theirs]
        hopeful = np.flatnonzero(
            np.minimum(my_sizes, their_sizes) / np.maximum(my_sizes, their_sizes) >= least
        )
        shared = np.zeros(len(mine), np.int64)
        shared[hopeful] = self.sets.shared(mine[hopeful], other.sets, theirs[hopeful])
        return shared / (my_sizes + their_sizes - shared)


def _with_patterns(words: Words) -> Documents:
    """Replace each pattern, and each long word, by a series of words that only the same one has.

    Text that is no prose, such as a grid, a maze or a string of DNA, has too few 5-grams: a grid of 0 and 1
    has 32 whatever it shows, and a string is one word however long. This way it matches only as a whole, and
    counts in proportion to its length.
    """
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
    return np.asarray(hashes.repeat(lengths) * powers(SERIES_BASE, lengths.max(initial=0) + 1)[steps])
