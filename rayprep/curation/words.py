"""Words, as hashes. A word is a run of letters and digits, or one letter of a script without spaces.

Its accents belong to it. Where symbols count, so do all those that come before the next word.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayprep.curation import scanning
from rayprep.curation.characters import (
    NUM_CHARACTERS,
    WORD_WEIGHT,
    Kind,
    foldings,
    is_alphabetic,
    kinds,
    spelled,
    weights,
)
from rayprep.curation.drawings import NO_STROKES, SPACED_STROKES, layout_hash
from rayprep.curation.hashes import Hashes, random_hashes
from rayprep.documents import Documents, offsets_of, positions_of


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
