"""Words, as hashes. A word is a run of letters and digits, or one letter of a script without spaces.

Its accents belong to it. Where symbols count, so do all those that come before the next word.
"""

import functools
import math
import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from rayprep.commands.clean import scanning
from rayprep.commands.clean.scanning import (
    NUM_CHARACTERS,
    WORD_WEIGHT,
    Kind,
    compiled,
    foldings,
    is_alphabetic,
    kinds,
    spell,
    spelled,
    weights,
)
from rayprep.corpus.draws import Hashes, random_hashes
from rayprep.documents import Documents, Ids, offsets_of, positions_of
from rayprep.errors import require

# MERGED curation/drawings
# Drawings in which the blanks are part of the picture, such as a maze of "#" and spaces.

SPACED_STROKES = 6
"""A row of symbols may be a drawing if this many of its strokes come after a blank."""
NO_STROKES = '()[]{}",;'
"""A stroke is any other symbol. Code has long rows of these."""

_SYMBOLS = re.compile(r"[\W_]+")
_GAP = re.compile(r"\S(\s*)(?=\S)")


def layout_hash(text: str) -> int:
    """Hash the blanks in the longest row of symbols. Even spacing draws nothing, and gives 0."""
    drawing = max(_SYMBOLS.findall(text), key=len, default="")
    lines = [line for line in drawing.splitlines() if line.strip()]
    gaps = list(map(len, chain.from_iterable(map(_GAP.findall, lines))))
    indents = [len(line) - len(line.lstrip()) for line in lines[1:]]  # Words may come before the first.
    layout = _proportions(gaps), _proportions(indents)
    return xxhash.xxh3_64_intdigest(msgspec.json.encode(layout)) if any(layout) else 0


def _proportions(widths: list[int]) -> list[int]:
    kinds = sorted(set(widths))
    if len(kinds) < 2:
        return []
    step = math.gcd(*(width - kinds[0] for width in kinds))
    return list(map({width: (width - kinds[0]) // step for width in kinds}.__getitem__, widths))


# MERGED curation/words


class Words(NamedTuple):
    hashes: Hashes
    sizes: NDArray[np.int32]
    """The characters of each word, without accents."""
    weights: NDArray[np.uint8]
    has_letter: NDArray[np.bool_]
    """Whether each has more than digits and symbols."""
    lengths: NDArray[np.int64]
    """The words of each document."""

    @property
    def documents(self) -> Documents:
        return Documents(self.hashes, self.lengths)


def concatenated(parts: Iterable[Words]) -> Words:
    return Words(*map(np.concatenate, zip(*parts, strict=True)))


def words_in(data: NDArray[np.uint8], offsets: NDArray[np.int64], *, has_symbols: bool) -> Words:
    """Return the words of the documents between these offsets of some UTF-8."""
    room = len(data) // 2 + len(offsets)
    while True:  # Only a text of many ligatures needs a second pass.
        columns = [np.empty(room, it) for it in (np.uint64, np.int32, np.uint8, np.bool_)]
        lengths, starts, strokes = np.diff(offsets), np.empty(room, np.int64), np.empty(room, np.int32)
        count = scanning.scan(data, offsets, *_spellings(has_symbols), *columns, lengths, starts, strokes)
        if count < room:
            break
        room = count + 1
    words = Words._make([*(column[:count] for column in columns), lengths])
    is_drawn, alone = strokes[:count] >= SPACED_STROKES, offsets_of(lengths)[:-1][lengths == 1]
    is_drawn[alone] |= words.weights[alone] == 0  # A text of only symbols is a drawing, however short.
    if len(drawn := np.flatnonzero(is_drawn)):
        ends = np.append(starts[1:count], len(data))[drawn]
        ends = np.minimum(ends, offsets[offsets.searchsorted(starts[drawn], side="right")])
        texts = (
            data[start:end].tobytes().decode(errors="replace")
            for start, end in zip(starts[drawn], ends, strict=True)
        )
        words.hashes[drawn] += np.fromiter(map(layout_hash, texts), np.uint64)
    return words


@functools.cache
def _spellings(has_symbols: bool) -> tuple[NDArray[np.uint32], NDArray[Any]]:
    """Return where each code point's plain spelling starts, and the characters of all those spellings."""
    kind, weight = kinds(), weights()
    is_spaced, counts = weight == WORD_WEIGHT, kind > (Kind.BLANK if has_symbols else Kind.SYMBOL)
    is_stroke = counts & (kind == Kind.SYMBOL)
    is_stroke[list(map(ord, NO_STROKES))] = False
    characters = np.zeros(NUM_CHARACTERS, scanning.CHARACTER)
    characters["hash"], characters["weight"] = (
        random_hashes(NUM_CHARACTERS) * counts,
        weight * (kind == Kind.LETTER),
    )
    characters["is_letter"], characters["is_alphabetic"] = kind == Kind.LETTER, is_alphabetic()
    characters["counts"], characters["takes_room"] = counts, counts & (kind != Kind.MARK)
    characters["joins"] = (kind >= Kind.MARK) & is_spaced
    characters["is_blank"], characters["is_stroke"] = kind == Kind.BLANK, is_stroke

    folded, plain = np.array(list(foldings())), spelled(list(foldings().values()))
    lengths = np.ones(NUM_CHARACTERS, np.int64)
    lengths[folded] = plain.lengths
    offsets, codes = offsets_of(lengths), np.arange(NUM_CHARACTERS).repeat(lengths)
    codes[positions_of(offsets[folded], plain.lengths)] = plain.ids
    return offsets.astype(np.uint32), characters[codes]


# MERGED curation/vocabulary
# The text of tokenized documents, found from the tokens' bytes without the tokenizer.


class Vocabulary:
    def __init__(self, tokens: list[bytes]) -> None:
        self.sizes = np.fromiter(map(len, tokens), np.int64, len(tokens))
        """The bytes of text that each id stands for."""
        # A token without text ends a word.
        self._tokens = [token or b" " for token in tokens]
        padded = [token + bytes(-len(token) % 8) for token in self._tokens]
        sizes = np.maximum(self.sizes, 1).astype(np.uint32)
        first_words = offsets_of((sizes + 7) // 8).astype(np.uint32)
        self._tables = sizes, np.frombuffer(b"".join(padded), "<u8"), first_words

    def text(self, documents: Documents) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Return the documents' UTF-8, and where each starts in it."""
        ids, offsets = documents.ids.astype(np.uint32), documents.offsets
        require(ids.max(initial=0) < len(self.sizes), "the corpus holds an id outside its vocabulary")
        return spell(ids, *self._tables, offsets), offsets

    def text_of(self, ids: list[int]) -> str:
        """Return the text whose words these tokens have."""
        return b"".join(map(self._tokens.__getitem__, ids)).decode(errors="replace")


# MERGED curation/rolling
# The hash of a run of words: the number whose digits are the words' hashes, modulo 2**64.

BASE = 0xD1342543DE82EF95
"""A run's hash is multiplied by this for each further word."""
_LISTED_POWERS = (1 << 21) - 1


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


class RunHasher:
    """Does as `run_hashes` does, for runs of any lengths. Each takes constant time."""

    def __init__(self, words: Ids) -> None:
        self._prefixes: Hashes = prefixes_of(words, np.uint64(BASE))

    def between(self, starts: Ids, ends: Ids) -> Hashes:
        lengths = ends - starts
        factors = powers(BASE, int(lengths.max(initial=0)) + 1).take(lengths)
        return np.asarray(self._prefixes.take(ends) - self._prefixes.take(starts) * factors)


def whole_hashes(words: Documents) -> Hashes:
    """Return the hash of each document's words, as one run."""
    offsets = words.offsets
    return RunHasher(words.ids).between(offsets[:-1], offsets[1:])


def powers(base: int, count: int) -> Hashes:
    """Return this many powers, from 1 on."""
    if count > _LISTED_POWERS:
        return _powers(base, count)
    return _listed_powers(base, 1 << int(count).bit_length())[:count]


def _powers(base: int, count: int) -> Hashes:
    factors = np.full(count, base, np.uint64)
    factors[0] = 1
    return factors.cumprod(out=factors)


_listed_powers = functools.cache(_powers)


@compiled
def prefixes_of(values: Any, base: Any) -> Any:
    """Return the value of the digits before each place, in this base. In base 1 that is their sum."""
    prefixes, total = np.empty(len(values) + 1, np.uint64), np.uint64(0)
    prefixes[0] = total
    for place, value in enumerate(values):
        total = total * base + value
        prefixes[np.uint64(place + 1)] = total
    return prefixes
