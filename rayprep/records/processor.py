"""From an input shard to chunks of tokenized documents, with every record accounted for."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np

from rayprep.declarations import as_flags
from rayprep.documents import Documents, Occurrences, SkippedRecord, Tally
from rayprep.errors import RayprepError
from rayprep.records.encoder import EncodedRecords, RecordEncoder
from rayprep.records.plain import NamedPath, plain_values
from rayprep.records.transform import Transform
from rayprep.sources.fields import wrong_shape
from rayprep.sources.limits import nulled_at, without_deep_values
from rayprep.sources.shard import Chunk, InputShard, ReadOptions
from rayprep.tokenizer.audit import AuditedEngine, DocumentError, EngineUse
from rayprep.tokenizer.engine_choice import Engines

if TYPE_CHECKING:
    from rayprep.records.expressions.condition import Condition
    from rayprep.records.expressions.template import TextTemplate


Result = TypeVar("Result")

FIX_OR_SKIP = 'Fix the record, or pass `on_error="skip"` to go on without such records.'


@dataclass
class _Verdicts:
    """What the steps have found so far, by each record's position."""

    num_records: int
    bad: dict[int, str]
    dropped: dict[int, str] = field(default_factory=dict)
    warnings: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    def remaining(self) -> list[int]:
        return [n for n in range(self.num_records) if n not in self.bad and n not in self.dropped]

    def evaluate(
        self, option: str, function: Callable[[Sequence[Any]], Result], chunk: Chunk, fields: tuple[str, ...]
    ) -> Iterator[tuple[int, Result]]:
        """Yield the function's result for each remaining record. A record for which it fails is bad."""
        rows = list(zip(*(plain_values(chunk, name) for name in fields), strict=True))
        for position in self.remaining():
            try:
                result = function(rows[position])
            except Exception as error:  # A filter or a method of a value may raise anything.
                pairs = zip(fields, rows[position], strict=True)
                values = ", ".join(f"{name} = {repr(value)[:40]}" for name, value in pairs)
                self.bad[position] = f"`{option}` fails for {values}: {error}"
            else:
                yield position, result


@dataclass(frozen=True)
class Filters:
    """What happens to a chunk of records before and after its encoder.

        where  ->  transform  ->  text_template  ->  (the encoder)  ->  min_tokens and max_tokens

    A record that one step drops, or finds bad, is hidden from the later steps. It keeps its place.
    """

    encoder_fields: tuple[str, ...]
    """The fields that the encoder reads from the records."""
    built_field: str
    """The field in which the encoder finds the text that the template builds."""
    where: "Condition | None"
    transform: Transform | None
    template: "TextTemplate | None"
    min_tokens: int | None
    max_tokens: int | None

    @property
    def settings(self) -> dict[str, Any]:
        """Options that are not given are left out, so that older folders resume."""
        settings = {
            "where": self.where and self.where.source,
            "text_template": self.template and self.template.source,
            "min_tokens": self.min_tokens,
            "max_tokens": self.max_tokens,
        }
        given = {name: value for name, value in settings.items() if value}
        return given | (self.transform.settings if self.transform else {})

    @property
    def expected_fields(self) -> dict[str, str]:
        """The fields that some record should have, each with the option that names it."""
        named = {
            "text_template": self.template.expected if self.template else (),
            "transform_fields": self.transform.extra_fields if self.transform else (),
            "where": self.where.expected if self.where else (),
        }
        return {name: option for option, names in named.items() for name in names}

    @property
    def inner_paths(self) -> tuple[NamedPath, ...]:
        return tuple(path for step in (self.where, self.template) if step for path in step.paths)

    def encode(self, chunk: Chunk, encode: Callable[[Chunk], EncodedRecords]) -> tuple[Chunk, EncodedRecords]:
        """Run every step. Return the records as their kept columns should be stored, and their documents."""
        verdicts = self._select(chunk)
        if self.transform:
            chunk, dropped = self.transform.apply(chunk, verdicts.remaining())
            verdicts.dropped |= dict.fromkeys(dropped, "transform")
        built = {self.built_field: _render(self.template, chunk, verdicts)} if self.template else {}
        hidden = verdicts.dropped.keys() | (verdicts.bad.keys() - chunk.bad.keys())
        columns = {name: nulled_at(chunk.columns[name], hidden) for name in self.encoder_fields} | built
        encoded = encode(replace(chunk, columns=columns, bad=verdicts.bad))
        dropped_by = encoded.dropped | verdicts.dropped | self._out_of_bounds(encoded)
        warnings = {
            message: kept
            for message, found in (verdicts.warnings | encoded.warnings).items()
            if (kept := [position for position in found if position not in dropped_by])
        }
        return chunk, replace(encoded, dropped=dropped_by, warnings=warnings)

    def creates(self, name: str, chunk: Chunk) -> bool:
        """Try whether the transform supplies a field that these records lack."""
        if not self.transform or self.expected_fields.get(name) in ("where", "transform_fields"):
            return False
        return self.transform.creates(name, chunk, self._select(chunk).remaining())

    def _select(self, chunk: Chunk) -> _Verdicts:
        verdicts = _Verdicts(len(chunk), dict(chunk.bad))
        if self.where:
            for position, matches in verdicts.evaluate("where", self.where.matches, chunk, self.where.fields):
                if not matches:
                    verdicts.dropped[position] = "where_null" if matches is None else "where"
        return verdicts

    def _out_of_bounds(self, encoded: EncodedRecords) -> dict[int, str]:
        """A record without tokens is already counted as empty, bad or dropped."""
        lengths, reasons = encoded.documents.lengths, dict[int, str]()
        if self.min_tokens:
            short = (lengths > 0) & (lengths < self.min_tokens)
            reasons |= dict.fromkeys(np.flatnonzero(short).tolist(), "min_tokens")
        if self.max_tokens:
            reasons |= dict.fromkeys(np.flatnonzero(lengths > self.max_tokens).tolist(), "max_tokens")
        return reasons


def nothing_left(total: Tally) -> list[str]:
    """Return a warning if the filters left no document with tokens."""
    if total.num_tokens or not total.num_dropped:
        return []
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in total.dropped.items())
    return [f"No tokens are left, since every record with text was dropped ({reasons}). Check the filters."]


def _render(template: "TextTemplate", chunk: Chunk, verdicts: _Verdicts) -> list[str]:
    texts = [""] * len(chunk)
    for position, result in verdicts.evaluate("text_template", template.render, chunk, template.fields):
        texts[position], warnings = result
        for warning in warnings:
            verdicts.warnings[warning].append(position)
    return texts


@dataclass(frozen=True)
class TokenizedChunk:
    records: Chunk
    documents: Documents
    tally: Tally
    skipped: list[SkippedRecord]


@dataclass
class ChunkProcessor:
    """Does all that a job does to a record. Several threads may use one."""

    engines: Engines
    encoder: RecordEncoder
    read_options: ReadOptions
    keep: tuple[str, ...]
    skip_bad: bool
    filters: Filters | None = None
    named: tuple[NamedPath, ...] = ()
    """What some record of the run must have. Each tally lists those that its records lack."""
    ignored: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self.spec = self.engines.spec
        self._this_thread = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkProcessor, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that changes the output. A run resumes only under the same settings."""
        return {
            "tokenizer": self.spec.digest,
            "ids_before_a_document": list(self.spec.info.prefix),
            "ids_after_a_document": list(self.spec.info.suffix),
            "split_special_tokens": self.spec.split_special_tokens,
            **self.encoder.settings,
            "keep": list(self.keep),
            **({"ignore": sorted(self.ignored)} if self.ignored else {}),
            **self.read_options.settings,
            **(self.filters.settings if self.filters else {}),
        }

    def take_engine_use(self) -> EngineUse | None:
        """Return what this thread's engine did since the last call, or None if no engine was needed."""
        engine: AuditedEngine | None = getattr(self._this_thread, "engine", None)
        return engine.take_use() if engine else None

    def chunks(self, shard: InputShard) -> Iterator[TokenizedChunk]:
        num_documents, unseen = 0, self.named
        for chunk in shard.read(self.read_options):
            tokenized = self._process(without_deep_values(chunk, self._walked), shard, num_documents)
            if unseen := tuple(path for path in unseen if not _has(path, chunk, tokenized.records)):
                tokenized.tally.unseen.extend(sorted(set(map(str, unseen))))
            yield tokenized
            num_documents += len(chunk)

    @cached_property
    def _walked(self) -> set[str]:
        """The fields whose values are stored or filtered. An encoder judges the shape of its own."""
        return {*self.keep, *(self.read_options.all_fields if self.filters else ())}

    def _process(self, chunk: Chunk, shard: InputShard, first_document: int) -> TokenizedChunk:
        def engine() -> AuditedEngine:
            audited = getattr(self._this_thread, "engine", None) or AuditedEngine(self.engines)
            self._this_thread.engine = audited
            audited.seek(shard.name, first_document)
            return audited

        with naming_records(shard, chunk):
            if self.filters:
                chunk, encoded = self.filters.encode(chunk, lambda left: self.encoder.encode(left, engine))
            else:
                encoded = self.encoder.encode(chunk, engine)
        if encoded.bad and not self.skip_bad:
            position, cause = min(encoded.bad.items())
            # A function's or a pipeline's records were not sampled, so a wrong option first shows here.
            if (
                not first_document
                and not self.filters
                and (misfit := wrong_shape([chunk], self.read_options))
            ):
                raise record_error(shard, chunk.lines[position], misfit)
            raise record_error(shard, chunk.lines[position], cause, shard.advice or FIX_OR_SKIP)
        # The causes are stored, so they are spelled one way, whether Python or the command made the run.
        skipped = [
            SkippedRecord(first_document + position, int(chunk.lines[position]), as_flags(cause))
            for position, cause in sorted(encoded.bad.items())
        ]
        documents = encoded.documents
        if encoded.dropped:
            documents = documents.only(np.isin(np.arange(len(chunk)), list(encoded.dropped), invert=True))
        return TokenizedChunk(chunk, documents, _tally(chunk, encoded, documents), skipped)


def record_error(shard: InputShard, line: int, cause: str, remedy: str | None = None) -> RayprepError:
    place = f"{shard.label} {shard.unit} {shard.lines_before() + line}"
    return RayprepError(f"{place}: {cause}" + (f"\n{remedy}" if remedy else ""))


@contextmanager
def naming_records(shard: InputShard, chunk: Chunk) -> Iterator[None]:
    """Give an error about one of the chunk's records that record's file and line."""
    try:
        yield
    except DocumentError as error:
        raise record_error(shard, chunk.lines[error.position], error.cause) from error.__cause__


def _has(path: NamedPath, as_read: Chunk, transformed: Chunk) -> bool:
    if transformed.columns[path.field] is as_read.columns[path.field]:
        return path.is_in(as_read)
    # A transform replaces a kept column only if it sets it, though perhaps always to null.
    return path.option in ("keep", "by") or path.is_in(transformed) or path.is_in(as_read)


def _tally(chunk: Chunk, encoded: EncodedRecords, documents: Documents) -> Tally:
    dropped = Counter(reason for position, reason in encoded.dropped.items() if position not in encoded.bad)
    dropped_texts = [encoded.texts[position] for position in encoded.dropped] if encoded.texts else []
    return msgspec.structs.replace(
        Tally.of(documents),
        num_bytes=encoded.num_bytes - sum(len(text.encode()) for text in dropped_texts),
        num_empty=int((documents.lengths == 0).sum()) - len(encoded.bad) - dropped.total(),
        num_skipped=len(encoded.bad),
        dropped=dict(dropped),
        warnings={
            message: Occurrences(len(found), min(found)) for message, found in encoded.warnings.items()
        },
    )
