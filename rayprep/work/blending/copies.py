"""Documents as an Arrow table, in which each can be moved together with its origin and kept columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from rayprep.corpus.origins import ORIGIN
from rayprep.corpus.scanner import StoredChunk
from rayprep.curation.pairs import Records
from rayprep.documents import Documents
from rayprep.errors import RayprepError

KEPT = "kept "  # This keeps a user's column apart from the others, whatever its name.


def table_of(chunk: StoredChunk, origins: Records, kept_schema: Any) -> pa.Table:
    """Return a row for each document. A kept column that this source lacks is null."""
    documents, offsets = chunk.documents, chunk.documents.offsets
    columns = {
        "ids": _binary(documents.ids, offsets * documents.ids.itemsize),
        "origin": pa.Array.from_buffers(
            pa.binary(ORIGIN.itemsize), len(origins), [None, pa.py_buffer(origins.view(np.uint8))]
        ),
    }
    if documents.mask is not None:
        columns["mask"] = _binary(documents.mask, offsets)
    for field in kept_schema:
        has_it = chunk.kept is not None and field.name in chunk.kept.schema.names
        try:
            values = chunk.kept[field.name] if has_it else pa.nulls(len(documents), field.type)
            columns[KEPT + field.name] = values.cast(field.type)
        except pa.ArrowException as error:
            raise RayprepError(
                f'the kept column "{field.name}" has another type in each source, and none fits all: {error}'
            ) from error
    return pa.table(columns)


def documents_of(table: pa.Table, dtype: np.dtype[Any]) -> Documents:
    offsets, ids = _unpacked(table["ids"])
    mask = _unpacked(table["mask"])[1] if "mask" in table.schema.names else None
    return Documents(ids.view(dtype), np.diff(offsets) // dtype.itemsize, mask)


def origins_of(table: pa.Table) -> Records:
    return np.frombuffer(table["origin"].combine_chunks().buffers()[1], ORIGIN, len(table))


def kept_of(table: pa.Table) -> dict[str, pa.Array]:
    names = [name for name in table.schema.names if name.startswith(KEPT)]
    return {name.removeprefix(KEPT): table[name].combine_chunks() for name in names}


def serialized(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write(table)
    return memoryview(sink.getvalue())


def deserialized(data: Any) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


def _binary(values: Any, offsets: Any) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _unpacked(column: pa.ChunkedArray) -> tuple[Any, Any]:
    """Return the offsets and the bytes of a column that `take` has just made."""
    _, offsets, values = column.chunk(0).buffers()
    offsets = np.frombuffer(offsets, np.int64, len(column) + 1)
    return offsets, np.frombuffer(values, np.uint8, offsets[-1])
