"""Writing one shard's files."""

from array import array
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from rayprep.corpus.folder import OutputFolder
from rayprep.corpus.index import index_sections
from rayprep.corpus.manifest import BIN, IDX, MASK
from rayprep.documents import Documents, Ids
from rayprep.storage import Checksum, Draft


class ShardDrafts:
    """The files of one shard, by suffix. None is published until all are written."""

    def __init__(self, folder: OutputFolder, name: str) -> None:
        self._folder = folder
        self._name = name
        self._drafts: dict[str, Draft] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __getitem__(self, suffix: str) -> Draft:
        if suffix not in self._drafts:
            self._drafts[suffix] = self._stack.enter_context(self._folder.draft(self._name + suffix))
        return self._drafts[suffix]

    def publish(self) -> dict[str, Checksum]:
        return {suffix: self._drafts[suffix].publish() for suffix in sorted(self._drafts)}


class TokenWriter:
    """Appends documents to a `.bin` and a `.mask`, and holds only their lengths, for the `.idx`."""

    def __init__(self, drafts: ShardDrafts, dtype: np.dtype[Any], *, masks: bool) -> None:
        self._drafts = drafts
        self._dtype = dtype
        self._ids = drafts[BIN]
        self._mask = drafts[MASK] if masks else None
        self._lengths = array("q")

    def write(self, documents: Documents) -> None:
        self._ids.write(np.ascontiguousarray(documents.ids, self._dtype))
        if self._mask is not None:
            self._mask.write(documents.mask)
        self.add_lengths(documents.lengths)

    def add_lengths(self, lengths: Ids) -> None:
        """For documents whose bytes were copied into the drafts."""
        self._lengths.frombytes(lengths.astype(np.int64).tobytes())

    def finish(self) -> None:
        for block in index_sections(np.frombuffer(self._lengths, np.int64), self._dtype):
            self._drafts[IDX].write(block)
