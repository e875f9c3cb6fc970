"""From verified pairs to the documents that go."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import Ids
from rayprep.work.exchange import PAIR, Records, starts_run

DUPLICATE = np.dtype([*PAIR.descr, ("similarity", "<f8")])


class DocumentSet:
    """One bit for each document."""

    def __init__(self, bits: NDArray[np.uint8]) -> None:
        self.bits = bits

    @classmethod
    def empty(cls, num_documents: int) -> Self:
        return cls(np.zeros(num_documents // 8 + 1, np.uint8))

    def has(self, documents: Ids) -> NDArray[np.bool_]:
        return np.asarray(self.bits[documents >> 3] >> (documents & 7) & 1 == 1)

    def add(self, documents: Ids) -> None:
        np.bitwise_or.at(self.bits, documents >> 3, (1 << (documents & 7)).astype(np.uint8))


class Decided(NamedTuple):
    """What is final after some rounds of comparing. Every other document gets more candidates."""

    removed: DocumentSet
    leaders: DocumentSet
    """A leader stays, and others have been removed as its duplicates."""

    def extend(self, spans: Iterable[Records]) -> None:
        """Decide what these verified pairs allow, which are all so far and in order.

        A document becomes a leader only if it matches no earlier one that may stay. Otherwise a later round
        could remove it, and bring back all its duplicates.
        """
        was_removed = DocumentSet(self.removed.bits.copy())
        may_go = DocumentSet(np.zeros_like(was_removed.bits))
        for pairs in spans:
            pairs = pairs[~was_removed.has(pairs["document"]) & ~was_removed.has(pairs["match"])]
            may_go.add(pairs["document"])
            pairs = pairs[~may_go.has(pairs["match"])]
            self.removed.add(pairs["document"])
            self.leaders.add(pairs["match"])


class Removed(DocumentSet):
    """The documents that have been removed so far."""

    def settle(self, pairs: Records) -> Records:
        """Remove each document that matches one that stays, and return it with its earliest such match.

        The pairs are verified and sorted, and come after those of all earlier documents.
        """
        pairs = pairs[~self.has(pairs["match"])]
        holds = ~np.isin(pairs["match"], pairs["document"])
        gone = set(pairs["document"][holds].tolist())
        # In a chain, whether a match stays depends on the pairs before this one.
        for position, (document, match, _) in zip(
            np.flatnonzero(~holds), pairs[~holds].tolist(), strict=True
        ):
            if match not in gone:
                holds[position] = True
                gone.add(document)
        pairs = pairs.compress(holds)
        pairs = pairs.compress(starts_run(pairs["document"]))
        self.add(pairs["document"])
        return np.asarray(pairs)
