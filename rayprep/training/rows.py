"""`PackedRows` is the base class of `PackedDataset` and `Mixture`."""

import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from rayprep.documents import TokenizerInfo
from rayprep.packing.batch import Batch, to_batch
from rayprep.packing.options import BatchFormat
from rayprep.packing.rows import Rows
from rayprep.storage import Checksum, Location, RequestPool
from rayprep.training.callers import check_trainer, wrap_collator
from rayprep.training.token_view import TokenView

DocumentPath = tuple[int, ...]
"""A document's number in its corpus, after the index of its dataset in each mixture that it is in."""


class PackedRows(ABC):
    """Packed rows form a sequence in which each item is a dict of int64 arrays of length `seq_len`."""

    seq_len: int
    _format: BatchFormat
    _tokenizer: TokenizerInfo
    _digest: str
    """A digest of everything that decides which tokens are in which row."""
    _split: str | None
    """A digest of the documents that `split` chose, or None if it chose none of these rows."""
    _views: list[TokenView]
    """The tokens of every dataset that these rows come from."""
    _num_rows: int
    _drops_unlabeled: bool
    """Whether documents were left out by default, because they would have made a row without a label."""
    _draws: int
    """The version of the random choices of `split` and `mix`, which the corpora decide."""

    @abstractmethod
    def _request(self, numbers: Sequence[int], epoch: int, pool: RequestPool) -> Callable[[], Rows]:
        """Ask for the rows that have these numbers, and return a function that waits for them.

        Only a mixture's rows depend on the epoch.
        """

    @abstractmethod
    def _documents(self, number: int, epoch: int) -> Iterator[DocumentPath]:
        """Yield the documents in a row, without reading any token."""

    def __len__(self) -> int:
        if self._format.reset_positions:
            check_trainer()
        return self._num_rows

    def __getitem__(self, row: int) -> Batch:
        row, count = operator.index(row), self._num_rows
        if not -count <= row < count:
            raise IndexError(f"row {row} is out of range for {count} rows")
        wrap_collator(self._format.reset_positions)
        batch = to_batch(self._read([row % count]), 1, self._format)
        return {name: values[0] for name, values in batch.items()}

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    @property
    def _epoch(self) -> int:
        """The epoch whose rows an index gives."""
        return 0

    def _read(self, numbers: Sequence[int]) -> Rows:
        with RequestPool() as pool:
            return self._request(numbers, self._epoch, pool)()

    def _expect_random_reads(self) -> None:
        """Tell each remote corpus how many bytes of shards compete for its cache folder."""
        remote = [
            view for view in self._views if not view.files.root.is_local and view.files.copies.of_shards
        ]
        wanted: dict[Location, set[Checksum]] = defaultdict(set)
        for view in remote:
            wanted[view.files.cache.folder] |= view.checksums
        for files in (view.files for view in remote):
            files.copies.expect_random_reads(sum(checksum.size for checksum in wanted[files.cache.folder]))
