"""Grouping a table's rows by bucket in bounded memory. What does not fit waits in temporary files."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayprep.corpus.buckets import runs_of
from rayprep.documents import batches_of
from rayprep.work.blending.copies import deserialized

RUN_BYTES = 128 << 20


def by_bucket(tables: Iterable[pa.Table], num_buckets: int) -> Iterator[tuple[int, pa.Table]]:
    """Yield each bucket that has rows, in order, with its rows. The column "bucket" says where a row goes."""
    for table in _slabs(tables, num_buckets):
        buckets = table["bucket"].to_numpy()
        order = np.argsort(buckets, kind="stable")
        for bucket, run in runs_of(buckets[order]):
            yield bucket, table.take(order[run])


def _slabs(tables: Iterable[pa.Table], num_buckets: int) -> Iterator[pa.Table]:
    """Yield all the rows of the first buckets, then those of the next, and so on."""
    held: list[pa.Table] = []
    runs: list[IO[bytes]] = []
    num_held, sizes = 0, np.zeros(num_buckets, np.int64)

    def joined() -> pa.Table:
        table = pa.concat_tables(held).combine_chunks()
        held.clear()
        return table

    def spill() -> None:
        table = joined()
        runs.append(stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        with pa.ipc.new_stream(runs[-1], table.schema) as stream:
            stream.write(table.sort_by("bucket"))
        runs[-1].flush()
        np.add.at(sizes, table["bucket"].to_numpy(), pc.binary_length(table["ids"]).to_numpy())
        np.add.at(sizes, table["bucket"].to_numpy(), (table.nbytes - table["ids"].nbytes) // len(table))

    with ExitStack() as stack:
        for table in filter(len, tables):
            if num_held > RUN_BYTES:
                spill()
                num_held = 0
            held.append(table)
            num_held += table.nbytes
        if not runs:
            yield from [joined()] if held else []
            return
        spill()
        for buckets in batches_of(sizes, RUN_BYTES // 2):
            held += [_part_of(run, buckets) for run in runs]
            yield joined()


def _part_of(run: IO[bytes], buckets: slice) -> pa.Table:
    """The file is mapped anew each time, so that the pages of earlier buckets are let go."""
    table = deserialized(mmap.mmap(run.fileno(), 0, access=mmap.ACCESS_READ))
    start, stop = table["bucket"].to_numpy().searchsorted(np.array([buckets.start, buckets.stop], np.int32))
    return table.slice(start, stop - start)
