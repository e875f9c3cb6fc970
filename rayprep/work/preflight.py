"""A look at the inputs' first records, to catch a wrong field name or doubled data before Ray starts."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rayprep.errors import RayprepError, require
from rayprep.records.processor import FIX_OR_SKIP, record_error
from rayprep.sources.callables import CallableShard
from rayprep.sources.discover import Inputs, preview
from rayprep.sources.fields import wrong_shape
from rayprep.sources.layout import two_formats
from rayprep.sources.listing import Found
from rayprep.sources.shard import Chunk, InputShard, MissingField, ReadOptions
from rayprep.sources.suggestions import USUAL_NAMES
from rayprep.storage import concurrently

PREVIEWED_SHARDS = 8
FIRST_RECORDS = 1000
SAMPLED_PER_SHARD = 8
COMPARED_RECORDS, COMPARED_CHARACTERS = 3, 200


def first_records(
    shards: Sequence[InputShard], options: ReadOptions, fields: tuple[str, ...]
) -> Iterator[dict[str, Any]]:
    """Yield the first records in order, each with those of `fields` that are neither null nor empty.

    A user's own function is not called for this, since it may yield its records only once.
    """
    options = replace(
        options, fields=(), field_type=None, optional_fields=fields, chunk_bytes=1, reads_ahead=False
    )
    chunks = (chunk for shard in shards if type(shard) is not CallableShard for chunk in shard.read(options))
    rows = (row for chunk in chunks for row in zip(*map(chunk.values, fields), strict=True))
    for row in itertools.islice(rows, FIRST_RECORDS):
        yield filled(dict(zip(fields, row, strict=True)))


def sampled_records(
    shards: Sequence[InputShard], options: ReadOptions, fields: tuple[str, ...]
) -> list[dict[str, Any]]:
    """Return a few of the first records of several shards, as `first_records` gives them."""

    def sample(shard: InputShard) -> list[dict[str, Any]]:
        return list(
            itertools.islice(filter(None, first_records([shard], options, fields)), SAMPLED_PER_SHARD)
        )

    return list(itertools.chain.from_iterable(concurrently(sample, spread(shards, PREVIEWED_SHARDS))))


def filled(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if isinstance(value, Sized) and len(value)}


def check_fields(
    shards: Sequence[InputShard],
    options: ReadOptions,
    keep: tuple[str, ...],
    *,
    skip_bad: bool,
    checks_shapes: bool,
) -> None:
    options = replace(options, optional_fields=())
    if options.fields:
        previews = _require_fields(shards, options, some_may_lack=skip_bad)
        if checks_shapes and (cause := wrong_shape([chunk for _, chunk in previews], options)):
            raise _with_other_fields(previews[0][0], options, cause)
    for name in keep:
        # A column that only some shards have is null in the rest.
        previews = _previews(shards, replace(options, fields=(), field_type=None, optional_fields=(name,)))
        if all(value is None for _, chunk in previews for value in chunk.values(name)):
            _require_fields(shards, replace(options, fields=(name,), field_type=None), some_may_lack=True)


def check_formats(found: Inputs, options: ReadOptions) -> None:
    """Refuse a folder in which files of two formats begin with the same records, whatever their names."""
    by_suffix = defaultdict(list)
    for shard in found.shards:
        if sample := found.samples.get(shard.name):
            by_suffix[sample.glob].append(shard)
    seen: dict[str, Found] = {}
    options = replace(options, optional_fields=())
    for shards in by_suffix.values() if options.fields else ():
        for shard, chunk in _previews(shards, options):
            if start := _start_of(chunk, options.fields):
                other = seen.setdefault(start, sample := found.samples[shard.name])
                require(other.glob == sample.glob, two_formats(other, sample))


def spread(shards: Sequence[InputShard], most: int) -> Sequence[InputShard]:
    """Choose at most this many shards, at even distances."""
    return shards[:: len(shards) // most + 1]


def _start_of(chunk: Chunk, fields: tuple[str, ...]) -> str | None:
    """Return the first few distinct records as text, if they are enough to tell a file by."""
    rows = zip(*map(chunk.values, fields), strict=True)
    distinct = dict.fromkeys(repr(row) for row in rows if all(value is not None for value in row))
    start = "".join(itertools.islice(distinct, COMPARED_RECORDS))
    return start if len(distinct) >= COMPARED_RECORDS or len(start) >= COMPARED_CHARACTERS else None


def _require_fields(
    shards: Sequence[InputShard], options: ReadOptions, *, some_may_lack: bool
) -> list[tuple[InputShard, Chunk]]:
    previews = _previews(shards, options)
    any_has = any(len(chunk.bad) < len(chunk) for _, chunk in previews)
    if some_may_lack and any_has:
        return previews
    for shard, chunk in previews:
        for position, cause in sorted(chunk.bad.items()):
            if isinstance(cause, MissingField):
                remedy = (shard.advice or FIX_OR_SKIP) if any_has else None
                raise record_error(shard, chunk.lines[position], cause, remedy)
    return previews


def _with_other_fields(shard: InputShard, options: ReadOptions, cause: str) -> RayprepError:
    """Look at the fields that have usual names too, since those may be what the user meant."""
    wider = replace(options, optional_fields=USUAL_NAMES)
    with suppress(RayprepError):
        cause = wrong_shape([chunk for _, chunk in _previews([shard], wider)], wider) or cause
    return RayprepError(f"{shard.label}: {cause}")


def _previews(shards: Sequence[InputShard], options: ReadOptions) -> list[tuple[InputShard, Chunk]]:
    chosen = spread(shards, PREVIEWED_SHARDS)
    chunks = concurrently(lambda shard: preview(shard, options), chosen)
    return [(shard, chunk) for shard, chunk in zip(chosen, chunks, strict=True) if chunk]
