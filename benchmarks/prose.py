"""Make a corpus of prose from any corpus, in long and in short documents.

Each document is cut at spaces into pieces of about 4,000 characters. A piece is prose if 70% of its bytes are
letters, and 90% are letters or white space. Every byte outside ASCII counts as a letter. No piece is
repeated, since that would flatter the engines' caches.
"""

import string
from collections.abc import Iterable, Iterator

LONG, SHORT = 4000, 200
LETTERS = string.ascii_letters.encode() + bytes(range(128, 256))


def is_prose(text: str) -> bool:
    encoded = text.encode()
    others = encoded.translate(None, LETTERS)
    return len(others) <= 0.3 * len(encoded) and len(others.translate(None, b" \t\r\n")) <= 0.1 * len(encoded)


def cut(texts: Iterable[str], length: int) -> Iterator[str]:
    """Yield pieces of between half of `length` and `length` characters, which end at a space if they can."""
    for text in texts:
        start = 0
        while len(text) - start >= length // 2:
            space = text.rfind(" ", start + length // 2, start + length + 1)
            end = space if space >= 0 and start + length < len(text) else start + length
            if not (piece := text[start:end]).isspace():
                yield piece
            start = end + (end == space)


def distinct(pieces: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(pieces))


def evenly_spaced(pieces: list[str], megabytes: float) -> list[str]:
    """Return about `megabytes` of the pieces, or all of them if there are too few."""
    step = max(sum(len(piece.encode()) for piece in pieces) / (megabytes * 1e6), 1)
    return [pieces[int(number * step)] for number in range(int(len(pieces) / step))]
