"""`PackedRows` is the base class of `PackedDataset` and `Mixture`."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from rayprep.documents import TokenizerInfo
from rayprep.packing.batch import Batch, to_batch
from rayprep.packing.options import BatchFormat
from rayprep.packing.rows import Rows


class PackedRows(ABC):
    """Packed rows form a sequence in which each item is a dict of int64 arrays of length `seq_len`."""

    seq_len: int
    _format: BatchFormat
    _tokenizer: TokenizerInfo
    _digest: str
    """A digest of everything that decides which tokens are in which row."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _rows(self, numbers: Sequence[int], epoch: int = 0) -> Rows:
        """Read the rows that have these numbers. Only a mixture's rows depend on the epoch."""

    def __getitem__(self, row: int) -> Batch:
        row = operator.index(row)
        if not -len(self) <= row < len(self):
            raise IndexError(f"row {row} is out of range for {len(self)} rows")
        batch = to_batch(self._rows([row % len(self)]), 1, self._format)
        return {name: values[0] for name, values in batch.items()}

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))
