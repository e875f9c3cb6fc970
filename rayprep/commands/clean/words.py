"""The words of tokenized documents, as hashes.

A word is a run of letters and digits, or one letter of a script without spaces. Its accents belong to it.
Where symbols count, so do all those that come before the next word, and so do the blanks of a drawing, such
as a maze of "#" and spaces.
"""

import math
import re
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from rayprep.commands.clean.characters import spellings
from rayprep.commands.clean.scanning import scan, spell
from rayprep.corpus.draws import Hashes
from rayprep.documents import Documents, offsets_of
from rayprep.errors import require

SPACED_STROKES = 6
"""A row of symbols may be a drawing if this many of its strokes come after a blank."""

_SYMBOLS = re.compile(r"[\W_]+")
_GAP = re.compile(r"\S(\s*)(?=\S)")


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


class Vocabulary:
    """Gives the text of tokenized documents from the tokens' bytes, without the tokenizer."""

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


def words_in(data: NDArray[np.uint8], offsets: NDArray[np.int64], *, has_symbols: bool) -> Words:
    """Return the words of the documents between these offsets of some UTF-8."""
    room = len(data) // 2 + len(offsets)
    while True:  # Only a text of many ligatures needs a second pass.
        columns = [np.empty(room, it) for it in (np.uint64, np.int32, np.uint8, np.bool_)]
        lengths, starts, strokes = np.diff(offsets), np.empty(room, np.int64), np.empty(room, np.int32)
        count = scan(data, offsets, *spellings(has_symbols), *columns, lengths, starts, strokes)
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
