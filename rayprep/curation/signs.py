"""Signs: strings whose case carries meaning, such as a chess position or some base64.

A sign is a run of ASCII letters, digits and slashes that has both cases and several numbers. No word of prose
or name in code has so many.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rayprep.curation.scanning import compiled
from rayprep.curation.similarity import HashSets
from rayprep.documents import Documents, Ids

SIGN_NUMBERS = 4  # At least half of a chess board is empty, so every position has this many.
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Signs(NamedTuple):
    folded: HashSets
    cased: HashSets

    @classmethod
    def of(cls, text: NDArray[np.uint8], offsets: NDArray[np.int64]) -> Self:
        hashes = np.empty((2, len(text) // (2 * SIGN_NUMBERS) + 1), np.uint64)
        counts = _scan_signs(text, offsets, *hashes)
        return cls._make(HashSets.of(Documents(row[: counts.sum()], counts)) for row in hashes)

    def num_recased(self, mine: Ids, other: Self, theirs: Ids) -> Ids:
        """Count the signs that both documents of each pair have, but in another case."""
        shared = self.folded.shared(mine, other.folded, theirs)
        return (shared - self.cased.shared(mine, other.cased, theirs)).clip(0)


@compiled
def _scan_signs(text: Any, offsets: Any, folded: Any, cased: Any) -> Any:
    """Fill in both hashes of each sign. Return how many signs each document has."""
    counts, count = np.zeros(len(offsets) - 1, np.int64), 0
    for document in range(len(counts)):
        start, end = offsets[document], offsets[document + 1]
        num_numbers, was_digit, has_upper, has_lower = 0, False, False, False
        for at in range(start, end + 1):
            byte = text[at] if at < end else 0
            is_digit = ord("0") <= byte <= ord("9")
            num_numbers, was_digit = num_numbers + (is_digit and not was_digit), is_digit
            if ord("a") <= byte <= ord("z"):
                has_lower = True
            elif ord("A") <= byte <= ord("Z"):
                has_upper = True
            elif not is_digit and byte != ord("/"):
                if num_numbers >= SIGN_NUMBERS and has_upper and has_lower:
                    folded[count], cased[count] = _hash(text[start:at], 0x20), _hash(text[start:at], 0)
                    count, counts[document] = count + 1, counts[document] + 1
                start, num_numbers, has_upper, has_lower = at + 1, 0, False, False
    return counts


@compiled
def _hash(sign: Any, case_bit: int) -> Any:
    hash_ = np.uint64(0)
    for byte in sign:
        hash_ = ((hash_ ^ hash_ >> np.uint64(29)) + np.uint64(byte | case_bit)) * MULTIPLIER
    return hash_
