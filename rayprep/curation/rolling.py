"""The hash of a run of words: the number whose digits are the words' hashes, modulo 2**64."""

import functools
from typing import Any

import numpy as np

from rayprep.curation.hashes import Hashes
from rayprep.curation.scanning import compiled
from rayprep.documents import Documents, Ids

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
