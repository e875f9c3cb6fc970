"""The Parquet file of kept columns beside a shard, row for row."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from rayprep.errors import RayprepError
from rayprep.storage import Draft

ROW_GROUP = 8192


class KeptWriter:
    """A JSON field's type is known only after its last value, so rows wait in a temporary file."""

    def __init__(self, draft: Draft, names: tuple[str, ...], label: str) -> None:
        self._draft = draft
        self._label = label
        self._schema = pa.schema([(name, pa.null()) for name in names])
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._num_tables = 0

    def write(self, columns: Any) -> None:
        arrays = {}
        for number, field in enumerate(self._schema):
            with self._explained(f'column "{field.name}"'):
                values = columns[field.name]
                arrays[field.name] = array = pa.array(values) if isinstance(values, list) else values
                schemas = [pa.schema([field]), pa.schema([(field.name, array.type)])]
                self._schema = self._schema.set(
                    number, pa.unify_schemas(schemas, promote_options="permissive")[0]
                )
        # IPC writes only a slice's own rows, where pickling the table would write all that it points into.
        table, sink = pa.table(arrays), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write(table)
        pickle.dump(sink.getvalue(), self._spool)
        self._num_tables += 1

    def finish(self) -> None:
        import pyarrow.parquet as pq

        self._spool.seek(0)
        with (
            self._spool,
            self._explained("these columns"),
            pq.ParquetWriter(self._draft, self._schema) as file,
        ):
            # Row groups of a fixed size, so that the file does not depend on chunks or parts.
            rows = self._schema.empty_table()
            for _ in range(self._num_tables):
                table = pa.ipc.open_stream(pickle.load(self._spool)).read_all()
                rows = pa.concat_tables([rows, table.cast(self._schema)])
                while len(rows) >= ROW_GROUP:
                    file.write_table(rows[:ROW_GROUP].combine_chunks())
                    rows = rows[ROW_GROUP:]
            if len(rows):
                file.write_table(rows.combine_chunks())

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise RayprepError(
                f"{self._label}: --keep cannot store {what} in Parquet, which needs one type each: {error}"
            ) from error
