"""The loop that cuts text into words. numba compiles it, since NumPy would need dozens of passes.

numba keeps the compiled code until this file changes, so the loop uses no constant from another.
"""

import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from rayprep.documents import Documents

# MERGED curation/scanning

TRAITS = "counts", "is_letter", "is_alphabetic", "takes_room", "joins", "is_blank", "is_stroke"
CHARACTER = np.dtype([("hash", "u8"), ("weight", "u1"), *((name, "?") for name in TRAITS)])
"""A character that `joins` stays in one word with its neighbour, if that does too."""

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
BROKEN = 0xDC00  # A byte that is not UTF-8 becomes a lone surrogate, as in Python's "surrogateescape".


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # No folder can be written, so each process compiles it.
        return numba.njit(function, nogil=True)


@compiled
def spell(ids: Any, sizes: Any, words: Any, first_words: Any, bounds: Any) -> Any:
    """Return the tokens' bytes end to end, and move these bounds from tokens to bytes.

    Each token's bytes fill whole `words` of 64 bits. Most need one, and copying that takes no branch.
    """
    size = 0
    for id_ in ids:
        size += sizes[id_]
    text, at, first = np.empty(size + 8, np.uint8), np.uint64(0), 0
    for document in range(1, len(bounds)):
        for id_ in ids[first : bounds[document]]:
            place, end = first_words[id_], at + sizes[id_]
            while at < end:
                word = words[place]
                for step in range(8):
                    text[at + np.uint64(step)] = word >> np.uint64(8 * step)
                at, place = at + np.uint64(8), place + np.uint64(1)
            at = end
        first, bounds[document] = bounds[document], at
    return text[:size]


@compiled
def _shifted(hash_: Any) -> Any:
    """Make room in a word's hash for its next character."""
    return (hash_ ^ hash_ >> np.uint64(29)) * MULTIPLIER


@compiled
def scan(
    data: Any,
    offsets: Any,
    spelling_offsets: Any,
    spellings: Any,
    hashes: Any,
    sizes: Any,
    weights: Any,
    has_letter: Any,
    lengths: Any,
    starts: Any,
    strokes: Any,
) -> int:
    """Fill in the last seven arrays, as far as they have room. Return the number of words."""
    count, last_word, last_code = 0, len(hashes) - 1, len(spelling_offsets) - 2
    for document in range(len(lengths)):
        after, end, first_word = offsets[document], offsets[document + 1], count
        hash_, size, num_strokes, is_alphabetic = np.uint64(0), 0, 0, False
        word, is_joined, follows_blank = np.uint64(last_word), False, False
        while (at := after) < end:
            code, after = int(data[np.uint64(at)]), at + 1
            if code >= 0x80:
                width = 2 + (code >= 0xE0) + (code >= 0xF0)
                is_whole, decoded = code >= 0xC2 and at + width <= end, code & (0x7F >> width)
                for place in range(after, min(at + width, end)):
                    is_whole &= data[place] >> 6 == 0b10
                    decoded = decoded << 6 | data[place] & 0x3F
                code, after = (min(decoded, last_code), at + width) if is_whole else (BROKEN + code, after)
            for place in range(spelling_offsets[np.uint64(code)], spelling_offsets[np.uint64(code + 1)]):
                it = spellings[place]
                if (it.is_letter & ~(is_joined & it.joins)) | (it.counts & (count == first_word)):
                    hashes[word], sizes[word] = hash_, size
                    has_letter[word], strokes[word] = is_alphabetic, num_strokes
                    hash_, size, num_strokes, is_alphabetic = np.uint64(0), 0, 0, False
                    word, count = np.uint64(min(count, last_word)), count + 1
                    starts[word], weights[word] = at, it.weight
                # Accents only add up, so their order does not matter.
                hash_, size = (_shifted(hash_) if it.takes_room else hash_) + it.hash, size + it.takes_room
                is_alphabetic |= it.is_alphabetic
                num_strokes += it.is_stroke & follows_blank
                is_joined, follows_blank = it.joins, it.is_blank

            # These two loops only save time. In ASCII, a character's spelling has the place of its byte.
            while is_joined and after < end:
                byte = data[np.uint64(after)]
                if byte >= 0x80 or not spellings[byte].joins:
                    break
                hash_, size, after = _shifted(hash_) + spellings[byte].hash, size + 1, after + 1
                is_alphabetic |= spellings[byte].is_alphabetic
            while after < end:
                byte = data[np.uint64(after)]
                if byte >= 0x80 or spellings[byte].counts:
                    break
                is_joined, follows_blank, after = False, spellings[byte].is_blank, after + 1
        hashes[word], sizes[word], has_letter[word], strokes[word] = hash_, size, is_alphabetic, num_strokes
        lengths[document] = count - first_word
    return count


# MERGED curation/characters
# What each character is to a word, and which characters are other spellings of the same.

NUM_CHARACTERS = 0x40000  # No later code point is a letter.

WORD_WEIGHT = 12
"""A weight says how much text something holds. This is that of a word in a script with spaces."""
UNSPACED_WEIGHTS = {
    range(0x0E00, 0x0F00): 3,  # Thai and Lao
    range(0x0F00, 0x1000): 3,  # Tibetan
    range(0x1000, 0x10A0): 4,  # Myanmar
    range(0x1780, 0x1800): 4,  # Khmer
    range(0x1950, 0x1AB0): 3,  # Tai Le, New Tai Lue, Buginese and Tai Tham
    range(0x1B00, 0x1B80): 4,  # Balinese
    range(0x3000, 0x3130): 3,  # Kana and Bopomofo
    range(0x31A0, 0x3200): 3,
    range(0x3400, 0xA4D0): 6,  # Han and Yi
    range(0xA980, 0xAAE0): 4,  # Javanese, Cham and Tai Viet
    range(0xF900, 0xFB00): 6,
    range(0x20000, 0x40000): 6,  # Rare Han
}
"""In these scripts each letter counts as a word, and has only part of a word's weight."""

QUOTES = "\"'«»‘’‚‛“”„‟‹›「」『』〝〞〟ʼ´"
DASHES = "‐‒–—―−"
_NEGATION = 0x338  # This mark makes "≠" of "=".
_VARIATION_SELECTORS = slice(0xFE00, 0xFE10)
_MEANINGFUL_FORMS = "<super>", "<sub>", "<font>", "<fraction>", "<circle>"  # "x²" is not "x2".


class Kind(IntEnum):
    BLANK = 0
    SYMBOL = 1
    MARK = 2
    """An accent or a vowel sign."""
    LETTER = 3
    """A letter or a digit."""


@functools.cache
def kinds() -> NDArray[np.uint8]:
    """Return the kind of each code point."""
    of_category = dict.fromkeys(["Zs", "Zl", "Zp", "Cc", "Cf"], Kind.BLANK) | {
        "Mn": Kind.MARK,
        "Mc": Kind.MARK,
    }
    found = np.full(NUM_CHARACTERS, Kind.SYMBOL, np.uint8)
    for code, category in enumerate(map(unicodedata.category, map(chr, range(0x20000)))):
        if category in of_category:
            found[code] = of_category[category]
    found[np.strings.isalnum(_every_character())] = Kind.LETTER
    found[_VARIATION_SELECTORS], found[_NEGATION] = Kind.BLANK, Kind.SYMBOL
    return found


@functools.cache
def is_alphabetic() -> NDArray[np.bool_]:
    return np.strings.isalpha(_every_character())


def weights() -> NDArray[np.uint8]:
    """Return the weight of a word that starts with each code point."""
    found = np.full(NUM_CHARACTERS, WORD_WEIGHT, np.uint8)
    for script, weight in UNSPACED_WEIGHTS.items():
        found[script.start : script.stop] = weight
    return found


@functools.cache
def foldings() -> dict[int, str]:
    """Return the plain spelling of each character that has one: decomposed, and in lower case."""
    cased = np.flatnonzero(np.strings.istitle(_every_character()) | np.strings.islower(_every_character()))
    composed = filter(unicodedata.decomposition, map(chr, [*range(0x20000), *range(0x2F800, 0x2FA20)]))
    hangul = map(chr, range(0xAC00, 0xD7A4))
    plain = str.maketrans(dict.fromkeys(QUOTES, '"') | dict.fromkeys(DASHES, "-"))

    def folded(character: str) -> str:
        keeps_form = character in QUOTES or unicodedata.decomposition(character).startswith(_MEANINGFUL_FORMS)
        decomposed = character if keeps_form else unicodedata.normalize("NFKD", character)
        return decomposed.upper().casefold().translate(plain)

    characters = sorted({*map(chr, cased.tolist()), *composed, *hangul, *QUOTES, *DASHES})
    return {ord(it): spelling for it in characters if (spelling := folded(it)) != it}


def plainly(text: str) -> str:
    return text.translate(foldings())


def distinct_characters(texts: Iterable[str]) -> list[str]:
    is_used, rest = np.zeros(NUM_CHARACTERS, bool), iter(texts)
    while batch := list(itertools.islice(rest, 1 << 12)):
        is_used[code_points("".join(batch))] = True
    return list(map(chr, np.flatnonzero(is_used).tolist()))


def code_points(text: str) -> NDArray[np.uint32]:
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    return codes.clip(max=NUM_CHARACTERS - 1)


def spelled(texts: list[str]) -> Documents:
    """Return the texts as documents of code points."""
    return Documents(code_points("".join(texts)), np.fromiter(map(len, texts), np.int64, len(texts)))


def _every_character() -> NDArray[np.str_]:
    return np.arange(NUM_CHARACTERS, dtype="<u4").view("<U1")
