"""Records that one phase of a job hands to the next, through storage.

A task writes one file with its records in the order of their buckets, and a table of where each bucket is. A
later task reads its own bucket from every such file. So the number of files is the number of tasks.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Ids, offsets_of
from rayprep.errors import require
from rayprep.storage import Location

RECORDS, TABLE = ".records", ".table"
ROW = np.dtype([("start", "<i8"), ("size", "<i8"), ("xxh3", "<u8")])


class BucketWriter:
    """Appends to the buckets in their order."""

    def __init__(self, drafts: ShardDrafts, num_buckets: int) -> None:
        self._records, self._table = drafts[RECORDS], drafts[TABLE]
        self._rows = np.zeros(num_buckets, ROW)
        self._hash = xxhash.xxh3_64()
        self._rows["xxh3"] = self._hash.intdigest()

    def write(self, records: NDArray[Any], buckets: Ids) -> None:
        for bucket, run in runs_of(buckets):
            self.append(bucket, records[run].view(np.uint8).data)

    def append(self, bucket: int, data: memoryview) -> None:
        if not self._rows["size"][bucket]:
            self._hash.reset()
        self._records.write(data)
        self._hash.update(data)
        self._rows["size"][bucket] += len(data)
        self._rows["xxh3"][bucket] = self._hash.intdigest()

    def finish(self) -> None:
        self._rows["start"] = offsets_of(self._rows["size"])[:-1]
        self._table.write(self._rows.view(np.uint8))


def runs_of(buckets: Ids) -> Iterator[tuple[int, slice]]:
    """Yield each of these sorted buckets once, with its positions."""
    starts = np.flatnonzero(np.diff(buckets, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(buckets)]):
        yield int(buckets[start]), slice(start, stop)


def write_buckets(drafts: ShardDrafts, records: NDArray[Any], buckets: Ids, num_buckets: int) -> None:
    """Write records that are in any order. Within a bucket, they keep it."""
    order = np.argsort(buckets.astype(np.min_scalar_type(num_buckets)), kind="stable")
    writer = BucketWriter(drafts, num_buckets)
    for start in range(0, len(order), 1 << 20):
        writer.write(records.take(part := order[start : start + (1 << 20)]), buckets.take(part))
    writer.finish()


def write_each(drafts: ShardDrafts, buckets: Sequence[NDArray[Any]]) -> None:
    """Write each array as one bucket."""
    writer = BucketWriter(drafts, len(buckets))
    for bucket, records in enumerate(buckets):
        writer.append(bucket, records.view(np.uint8).data)
    writer.finish()


def read_bucket(root: Location, names: Sequence[str], bucket: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the records of one bucket from each of these outputs, in their order."""
    return np.frombuffer(b"".join(next(read_buckets(root, names, range(bucket, bucket + 1)))), dtype)


def read_buckets(root: Location, names: Sequence[str], buckets: range) -> Iterator[Iterator[bytes]]:
    """For each bucket in turn, yield its bytes from each of these outputs."""

    def read_table(name: str) -> NDArray[Any]:
        size = len(buckets) * ROW.itemsize
        rows = (root / (name + TABLE)).read(buckets.start * ROW.itemsize, size)
        return np.frombuffer(rows.ljust(size, b"\0"), ROW)

    def read(place: tuple[str, Any]) -> bytes:
        name, (start, size, xxh3) = place[0], place[1].item()
        data = (root / (name + RECORDS)).read(start, size) if start >= 0 and 0 < size < 1 << 36 else b""
        require(
            xxhash.xxh3_64_intdigest(data) == xxh3,
            f"{root / name} is damaged; run the same command again with `repair=True`",
        )
        return data

    tables = list(root.each(read_table, names))
    for number in range(len(buckets)):
        yield root.each(read, [(name, table[number]) for name, table in zip(names, tables, strict=True)])
