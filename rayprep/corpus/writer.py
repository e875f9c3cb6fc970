"""Writing one shard's files."""

import io
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rayprep.corpus.folder import OutputFolder, is_intermediate
from rayprep.corpus.index import index_sections, read_lengths
from rayprep.corpus.manifest import (
    BIN,
    COUNTS,
    DRAWS_VERSION,
    IDX,
    KEPT,
    MANIFEST,
    MASK,
    PAGES,
    SKIPPED,
    TOKENIZER,
    DamagedMetadataError,
    Manifest,
    ShardEntry,
    Step,
    read_metadata,
    to_json,
)
from rayprep.corpus.pages import PAGED, UNPAGED_BYTES, PageHasher
from rayprep.documents import Documents, Ids, Kind, SkippedRecord, Tally, TokenizerInfo
from rayprep.errors import RayprepError
from rayprep.sources.limits import MAX_DEPTH, TOO_DEEP, depth_of, is_too_deep
from rayprep.storage import Checksum, Draft

# MERGED corpus/kept_writer
# Writing the Parquet file of kept columns beside a shard, with a row for each document.

ROW_GROUP = 8192


class KeptSpool:
    """Holds rows as one Arrow stream for each chunk, since a JSON field's type is known only at the end.

    A part of a shard is stored in this form too: writing it as Parquet would change its types.
    """

    def __init__(self, file: Draft | IO[bytes], names: tuple[str, ...], label: str) -> None:
        self._file = file
        self._label = label
        self._schema = pa.schema([(name, pa.null()) for name in names])

    def write(self, columns: Any) -> None:
        arrays = {}
        for number, field in enumerate(self._schema):
            with self._explained(f'column "{field.name}"'):
                values = columns[field.name]
                is_python = isinstance(values, list)
                if is_too_deep(values) if is_python else depth_of(values.type) > MAX_DEPTH:
                    raise RayprepError(
                        f'{self._label}: `keep` cannot store column "{field.name}": {TOO_DEEP}'
                    )
                arrays[field.name] = array = pa.array(values) if is_python else values
                schemas = [pa.schema([field]), pa.schema([(field.name, array.type)])]
                self._schema = self._schema.set(
                    number, pa.unify_schemas(schemas, promote_options="permissive")[0]
                )
        table, sink = pa.table(arrays), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write(table)
        self._file.write(sink.getvalue())

    def append(self, spooled: bytes) -> None:
        for table in _tables(io.BytesIO(spooled)):
            self.write(table)

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise RayprepError(
                f"{self._label}: `keep` cannot store {what} in Parquet, which needs a single type: {error}\n"
                'Leave it out, or keep only some of an object\'s fields, as in `keep="meta.url"`.'
            ) from error


class KeptWriter(KeptSpool):
    def __init__(self, draft: Draft, names: tuple[str, ...], label: str) -> None:
        self._draft = draft
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        super().__init__(self._spool, names, label)

    def finish(self) -> None:
        import pyarrow.parquet as pq

        with (
            self._spool,
            self._explained("these columns"),
            pq.ParquetWriter(self._draft, self._schema) as file,
        ):
            # Row groups have a fixed size, so that the file does not depend on chunks or parts.
            rows = self._schema.empty_table()
            for table in _tables(self._spool):
                rows = pa.concat_tables([rows, table.cast(self._schema)])
                while len(rows) >= ROW_GROUP:
                    file.write_table(rows[:ROW_GROUP].combine_chunks())
                    rows = rows[ROW_GROUP:]
            if len(rows):
                file.write_table(rows.combine_chunks())


def _tables(spool: IO[bytes]) -> Iterator[pa.Table]:
    end = spool.seek(0, io.SEEK_END)
    spool.seek(0)
    while spool.tell() < end:
        yield pa.ipc.open_stream(spool).read_all()


# MERGED corpus/writer

SPOOLED = ".arrows"  # A part stores its kept columns under this suffix.


class ShardDrafts:
    """The files of one shard, by suffix. None is published until all are written."""

    def __init__(self, folder: OutputFolder, name: str, *, with_pages: bool = False) -> None:
        self.folder = folder
        self.name = name
        self._drafts: dict[str, Draft] = {}
        self._hashers = {suffix: PageHasher() for suffix in PAGED} if with_pages else {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __getitem__(self, suffix: str) -> Draft:
        if suffix not in self._drafts:
            draft = self.folder.draft(self.name + suffix, self._hashers.get(suffix))
            self._drafts[suffix] = self._stack.enter_context(draft)
        return self._drafts[suffix]

    def publish(self) -> dict[str, Checksum]:
        hashers = [hasher for suffix, hasher in self._hashers.items() if suffix in self._drafts]
        if sum(hasher.checksum.size for hasher in hashers) > UNPAGED_BYTES:
            self[PAGES].write(b"".join(hasher.section for hasher in hashers))
        suffixes, each = sorted(self._drafts), self.folder.root.each
        return dict(zip(suffixes, each(lambda suffix: self._drafts[suffix].publish(), suffixes), strict=True))


@dataclass(frozen=True)
class Layout:
    """Which files a shard has."""

    dtype: np.dtype[Any]
    has_masks: bool = False
    keep: tuple[str, ...] = ()

    @property
    def suffixes(self) -> list[str]:
        """A file with any other suffix is not rayprep's, so it is never deleted."""
        return [BIN, IDX, PAGES, SKIPPED, *[MASK] * self.has_masks, *[KEPT] * bool(self.keep)]


class ShardWriter:
    """Appends documents to a shard's files. It holds only their lengths in memory, for the index."""

    def __init__(self, drafts: ShardDrafts, layout: Layout, label: str = "") -> None:
        self._drafts = drafts
        self._dtype = layout.dtype
        self._ids = drafts[BIN]
        self._mask = drafts[MASK] if layout.has_masks else None
        self._lengths = array("q")
        kept_type, suffix = (KeptSpool, SPOOLED) if is_intermediate(drafts.name) else (KeptWriter, KEPT)
        self._kept = kept_type(drafts[suffix], layout.keep, label) if layout.keep else None

    def write(self, documents: Documents, columns: Any = None) -> None:
        """Append documents. `columns` has the values of the kept columns, if there are any."""
        self._ids.write(np.ascontiguousarray(documents.ids, self._dtype))
        if self._mask is not None:
            self._mask.write(documents.mask)
        if self._kept:
            self._kept.write(columns)
        self._add_lengths(documents.lengths)

    def list_skipped(self, skipped: list[SkippedRecord]) -> None:
        if skipped:
            self._drafts[SKIPPED].write(msgspec.json.Encoder().encode_lines(skipped))

    def append_part(self, part: ShardEntry, lines_before: int) -> None:
        """Append a finished part of this shard. Raises `DamagedFileError` if it fails its checksums."""
        root = self._drafts.folder.root
        buffers = {suffix: found.checked(root / (part.name + suffix)) for suffix, found in part.files.items()}
        for suffix in {BIN, MASK} & buffers.keys():
            for buffer in buffers[suffix]:
                self._drafts[suffix].write(buffer)
        skipped = msgspec.json.Decoder(SkippedRecord).decode_lines(b"".join(buffers.get(SKIPPED, ())))
        self.list_skipped([record.after(len(self._lengths), lines_before) for record in skipped])
        if self._kept:
            self._kept.append(b"".join(buffers[SPOOLED]))
        self._add_lengths(read_lengths(b"".join(buffers[IDX])))

    def finish(self) -> None:
        for section in index_sections(np.frombuffer(self._lengths, np.int64), self._dtype):
            self._drafts[IDX].write(section)
        if isinstance(self._kept, KeptWriter):
            self._kept.finish()

    def _add_lengths(self, lengths: Ids) -> None:
        self._lengths.frombytes(lengths.astype(np.int64).tobytes())


# MERGED corpus/finish
# The last step of writing a corpus: the counts, the tokenizer, and then the manifest.


def npy_bytes(per_id: NDArray[np.int64]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, per_id)
    return buffer.getvalue()


def finish_corpus(
    folder: OutputFolder,
    shards: Iterable[ShardEntry],
    per_id: NDArray[np.int64],
    *,
    kind: Kind,
    settings: dict[str, Any],
    tokenizer: TokenizerInfo,
    tokenizer_files: dict[str, bytes],
    warnings: list[str],
    other_files: dict[str, bytes] | None = None,
    steps: list[Step] | None = None,
) -> None:
    entries = sorted(shards, key=lambda shard: shard.name.encode())
    contents = {f"{TOKENIZER}/{name}": data for name, data in sorted(tokenizer_files.items())}
    contents |= other_files or {}
    contents[COUNTS] = npy_bytes(per_id)
    checksums = folder.root.each(lambda name: folder.publish(name, contents[name]), contents)
    manifest = Manifest(
        kind=kind,
        dtype=tokenizer.dtype.name,
        tokenizer=tokenizer,
        settings=settings,
        total=sum((shard.tally for shard in entries), Tally()),
        files=dict(zip(contents, checksums, strict=True)),
        shards=entries,
        warnings=warnings or msgspec.UNSET,
        steps=steps or msgspec.UNSET,
        draws=DRAWS_VERSION,
    )
    # The same documents keep their draws, so that their split stays and saved loader states continue.
    with suppress(DamagedMetadataError):
        before = read_metadata(folder.root / MANIFEST, Manifest) if folder.is_staging else None
        if before and before.digest == manifest.digest:
            manifest = msgspec.structs.replace(manifest, draws=before.draws)
    folder.publish_last(MANIFEST, to_json(manifest))
