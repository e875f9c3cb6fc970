"""From a shard to chunks of tokenized documents, with every record accounted for."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from rayprep.documents import Documents, Tally
from rayprep.errors import RayprepError
from rayprep.options import as_flags
from rayprep.records.encoder import EncodedRecords, RecordEncoder
from rayprep.sources.shard import Chunk, InputShard, ReadOptions
from rayprep.tokenizer.audit import AuditedEngine, DocumentError, EngineUse
from rayprep.tokenizer.spec import TokenizerSpec

FIX_OR_SKIP = 'Fix the record, or pass `on_error="skip"` to go on without such records.'


class SkippedRecord(msgspec.Struct, frozen=True):
    """A bad record: its document's number in the shard, and its line or row in the input."""

    document: int
    line: int
    cause: str

    def after(self, num_documents: int, num_lines: int) -> "SkippedRecord":
        """The same record, counted from the shard's start instead of its part's."""
        return SkippedRecord(self.document + num_documents, self.line + num_lines, self.cause)


@dataclass(frozen=True)
class TokenizedChunk:
    source: Chunk
    documents: Documents
    tally: Tally
    skipped: list[SkippedRecord]


@dataclass
class ChunkProcessor:
    """All that a job does to a record. It pickles without its encoder, which each process builds once."""

    spec: TokenizerSpec
    encoder: RecordEncoder
    read_options: ReadOptions
    keep: tuple[str, ...] = ()
    skip_bad: bool = False

    @functools.cached_property
    def _engine(self) -> AuditedEngine:
        return AuditedEngine(self.spec)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_engine"}

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "tokenizer": self.spec.digest,
            "ids_before_a_document": list(self.spec.info.prefix),
            "ids_after_a_document": list(self.spec.info.suffix),
            "split_special_tokens": self.spec.split_special_tokens,
            **self.encoder.settings,
            "keep": list(self.keep),
            **self.read_options.settings,
        }

    def take_engine_use(self) -> EngineUse | None:
        """What the engine did since the last call; None if the recipe needs no engine."""
        return self._engine.take_use() if "_engine" in vars(self) else None

    def chunks(self, shard: InputShard) -> Iterator[TokenizedChunk]:
        num_documents = 0
        for chunk in shard.read(self.read_options):
            yield self.tokenize(chunk, shard, num_documents)
            num_documents += len(chunk)

    def tokenize(self, chunk: Chunk, shard: InputShard, first_document: int) -> TokenizedChunk:
        def engine() -> AuditedEngine:
            self._engine.seek(shard.name, first_document)
            return self._engine

        try:
            encoded = self.encoder.encode(chunk, engine)
        except DocumentError as error:
            raise RayprepError(f"{place(shard, chunk.lines[error.position])}: {error.cause}") from None
        skipped = [
            SkippedRecord(first_document + position, int(chunk.lines[position]), as_flags(cause))
            for position, cause in sorted(encoded.bad.items())
        ]
        if skipped and not self.skip_bad:
            raise RayprepError(
                f"{place(shard, skipped[0].line)}: {encoded.bad[min(encoded.bad)]}\n{FIX_OR_SKIP}"
            )
        return TokenizedChunk(chunk, encoded.documents, _tally(encoded), skipped)


def place(shard: InputShard, line: int) -> str:
    return f"{shard.label} {shard.unit} {shard.lines_before() + line}"


def input_paths(shards: Sequence[InputShard]) -> list[str]:
    return [shard.local_path for shard in shards if shard.local_path]


def _tally(encoded: EncodedRecords) -> Tally:
    documents = encoded.documents
    has_tokens = documents.lengths > 0
    supervised = np.zeros(0, np.int64)
    if documents.mask is not None and len(documents.mask):
        supervised = np.add.reduceat(documents.mask, documents.offsets[:-1][has_tokens], dtype=np.int64)
    return Tally(
        num_documents=len(documents),
        num_tokens=len(documents.ids),
        num_bytes=encoded.num_bytes,
        num_empty=int((~has_tokens).sum()) - len(encoded.bad),
        num_skipped=len(encoded.bad),
        num_supervised_tokens=int(supervised.sum()),
        num_unsupervised=int((supervised == 0).sum()),
    )
