"""Reads and checks any tool's Megatron `.bin` and `.idx`. A record is a document, with one field of ids."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import batches_of, offsets_of
from rayprep.sources.arrow import default_column, list_column, sharing
from rayprep.sources.fields import Shape, no_field
from rayprep.sources.input_file import InputFile, Parts
from rayprep.sources.limits import nulled_at
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable
from rayprep.sources.signatures import pointer
from rayprep.terminal import printable

NAME = "megatron"
FIELD = "input_ids"
INDEX_DOCUMENTS = 1 << 17  # The index is read for this many documents at a time.
MULTIMODAL = "the index marks some of it as another mode than text, and a corpus cannot keep those marks"

HEADER = struct.Struct("<9sQBQQ")
MAGIC, LEGACY_MAGIC = b"MMIDIDX\0\0", b"TNTIDX\0\0"
DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
COPY_AGAIN = "copy both files again, or write them again"


class _Extents(NamedTuple):
    """Where consecutive documents are in the `.bin`."""

    stored_at: range
    lengths: NDArray[np.int64]
    is_multimodal: NDArray[np.bool_]


@dataclass(frozen=True)
class _Index:
    """An `.idx`, which is read a range of documents at a time.

    After its header, the file has each sequence's length, each sequence's place in the `.bin`, the sequence
    at which each document begins, and in a multimodal index each sequence's mode.
    """

    file: InputFile
    tokens_size: int
    """The size of the `.bin`, in bytes."""
    dtype: np.dtype[Any]
    num_sequences: int
    num_bounds: int
    has_modes: bool

    @classmethod
    def of(cls, tokens: InputFile) -> Self:
        """Read the header of this `.bin`'s index, and check that the two files fit together."""
        file = tokens.index
        assert file, "a .bin without its index is never listed"
        start = file.read(0, min(file.size, 1024))
        if start.startswith(LEGACY_MAGIC):
            raise _fault(file, 'is in the old TNTIDX format; write the data again with "--dataset-impl mmap"')
        if not MAGIC.startswith(start[: len(MAGIC)]):
            raise _fault(file, f"is not a Megatron index; {pointer(start) or 'leave these files out'}")
        if len(start) < HEADER.size:
            raise _fault(file, f"is cut short; {COPY_AGAIN}")
        _, version, code, num_sequences, num_bounds = HEADER.unpack_from(start)
        if version != 1 or code not in DTYPES:
            raise _fault(file, f"has version {version} and type code {code}, which Megatron does not write")
        size = HEADER.size + 12 * num_sequences + 8 * num_bounds
        if file.size not in (size, size + num_sequences):
            raise _fault(file, f"has {file.size:,} bytes, and its header needs {size:,}; {COPY_AGAIN}")
        index = cls(
            file, tokens.entry.size, np.dtype(DTYPES[code]), num_sequences, num_bounds, file.size > size
        )
        index._check_end(tokens)
        return index

    def count_documents(self) -> int:
        """A writer that marks no documents means each sequence as one. A last, unmarked one counts too."""
        if self.num_bounds <= 1:
            return self.num_sequences
        (last,) = self._bounds(range(self.num_bounds - 1, self.num_bounds))
        return self.num_bounds - int(last == self.num_sequences)

    def extents(self, documents: range) -> _Extents:
        bounds = self._bounds(range(documents.start, documents.stop + 1))
        is_ordered = (np.diff(bounds, prepend=0, append=self.num_sequences) >= 0).all()
        if not is_ordered or (documents.start == 0 and bounds[0]):
            raise _fault(self.file, f"is damaged: its documents are out of order; {COPY_AGAIN}")
        sequences, bounds = range(bounds[0], bounds[-1]), bounds - bounds[0]
        offsets = offsets_of(self._lengths(sequences))
        places = self._places(range(sequences.start, sequences.stop + 1))
        first = places[0] if sequences.start else 0
        if (places != first + offsets * self.dtype.itemsize).any() or (
            np.diff(places, prepend=0, append=self.tokens_size) < 0
        ).any():
            raise _fault(self.file, f"is damaged: its sequences do not follow one another; {COPY_AGAIN}")
        is_multimodal = np.diff(offsets_of(self._modes(sequences) != 0)[bounds]) > 0
        return _Extents(range(places[0], places[-1]), np.diff(offsets[bounds]), is_multimodal)

    def _check_end(self, tokens: InputFile) -> None:
        last = range(self.num_sequences)[-1:]
        size = int(self._places(last).sum()) + int(self._lengths(last).sum()) * self.dtype.itemsize
        if size != self.tokens_size:
            raise Unreadable(
                pointer(tokens.start())
                or f"it has {self.tokens_size:,} bytes, and its index describes {size:,}, so it is cut short "
                f"or belongs to another index; {COPY_AGAIN}"
            )

    def _lengths(self, sequences: range) -> NDArray[Any]:
        return self._array(0, "<i4", sequences)

    def _places(self, sequences: range) -> NDArray[Any]:
        """The place after the last sequence is the end of the `.bin`."""
        stored = self._array(4 * self.num_sequences, "<i8", sequences[: self.num_sequences - sequences.start])
        return np.append(stored, np.full(len(sequences) - len(stored), self.tokens_size))

    def _bounds(self, documents: range) -> NDArray[Any]:
        """The bound after the last stored one is the number of sequences."""
        if self.num_bounds <= 1:
            return np.arange(documents.start, documents.stop)
        stored = self._array(12 * self.num_sequences, "<i8", documents[: self.num_bounds - documents.start])
        return np.append(stored, np.full(len(documents) - len(stored), self.num_sequences))

    def _modes(self, sequences: range) -> NDArray[Any]:
        if not self.has_modes:
            return np.zeros(len(sequences), np.int8)
        return self._array(12 * self.num_sequences + 8 * self.num_bounds, "i1", sequences)

    def _array(self, section: int, dtype: str, items: range) -> NDArray[Any]:
        width = np.dtype(dtype).itemsize
        return np.frombuffer(
            self.file.read(HEADER.size + section + width * items.start, width * len(items)), dtype
        )


def _fault(index: InputFile, problem: str) -> Unreadable:
    return Unreadable(f"its index {printable(index.location.name, keep='')} {problem}")


def read(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    index = _Index.of(file)
    for field in options.required:
        if field != FIELD:
            raise Unreadable(no_field(field, [FIELD], {FIELD: Shape.IDS}, options))
    documents = range(index.count_documents()) if file.span is None else file.span
    return sharing(file.size, len(documents), _chunks(file, index, documents[: options.limit], options))


def parts(file: InputFile, part_bytes: int) -> Parts:
    """Give each part the same number of documents, which takes no search of the index."""
    documents = range(_Index.of(file).count_documents())
    step = max(len(documents) * part_bytes // file.size, 1)
    spans = (documents[start : start + step] for start in documents[::step])
    return [(span, file.size * len(span) // len(documents)) for span in spans]


def documents_before(file: InputFile, first: int) -> int:
    return first


def _chunks(file: InputFile, index: _Index, documents: range, options: ReadOptions) -> Iterator[Chunk]:
    for start in range(0, len(documents), INDEX_DOCUMENTS):
        extents = index.extents(documents[start : start + INDEX_DOCUMENTS])
        sizes = extents.lengths * index.dtype.itemsize
        with file.open([extents.stored_at]) as stream:
            stream.seek(extents.stored_at.start)
            for batch in batches_of(sizes, options.chunk_bytes):
                lines, size = range(start + batch.start + 1, start + batch.stop + 1), int(sizes[batch].sum())
                if sizes[batch].max() > options.max_record_bytes:
                    raise Unreadable.too_large(lines[sizes[batch].argmax()], options)
                if len(data := stream.read(size)) < size:
                    raise EOFError
                bad = dict.fromkeys(np.flatnonzero(extents.is_multimodal[batch]).tolist(), MULTIMODAL)
                yield _chunk(np.frombuffer(data, index.dtype), extents.lengths[batch], lines, bad, options)


def _chunk(ids: Any, lengths: Any, lines: range, bad: dict[int, str], options: ReadOptions) -> Chunk:
    offsets = offsets_of(lengths)
    if ids.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            values, ids = ids, ids.astype(np.int64)
        holders = offsets.searchsorted(np.flatnonzero(values != ids), side="right") - 1
        bad |= dict.fromkeys(
            np.unique(holders).tolist(), "it holds numbers that are not whole, so they are not ids"
        )
    column = nulled_at(list_column(ids, offsets), bad)
    columns = {
        field: column if field == FIELD else default_column(field, len(lines), options)
        for field in options.all_fields
    }
    return Chunk(columns, lines, lines[-1], 0, bad)
