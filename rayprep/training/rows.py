"""What a packed corpus and a mixture have in common."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from rayprep.documents import TokenizerInfo
from rayprep.errors import require
from rayprep.packing.batch import Batch, to_batch
from rayprep.packing.options import BatchFormat
from rayprep.packing.rows import Rows


class PackedRows(ABC):
    """A sequence of rows: `rows[i]` is a dict of int64 arrays of `seq_len`."""

    seq_len: int
    _format: BatchFormat
    _tokenizer: TokenizerInfo
    _digest: str
    """Of all that decides which tokens are in which row."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _rows(self, numbers: Sequence[int], epoch: int = 0) -> Rows:
        """These rows in compact form. Only a mixture's rows depend on the epoch."""

    def __getitem__(self, row: int) -> Batch:
        row = operator.index(row)
        if not -len(self) <= row < len(self):
            raise IndexError(f"no row {row} among {len(self)}")
        batch = to_batch(self._rows([row % len(self)]), 1, self._format)
        return {name: values[0] for name, values in batch.items()}

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))


def require_rows(rows: object) -> None:
    require(
        isinstance(rows, PackedRows),
        f"expected packed rows, not a {type(rows).__name__}; use rayprep.PackedDataset(corpus, seq_len=...)",
    )
