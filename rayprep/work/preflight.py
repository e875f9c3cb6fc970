"""A look at the first records of a few shards, to catch a wrong field name before Ray starts."""

from collections.abc import Sequence
from dataclasses import replace

from rayprep.errors import RayprepError
from rayprep.records.processor import FIX_OR_SKIP, ChunkProcessor, place
from rayprep.sources.discover import preview
from rayprep.sources.shard import Chunk, InputShard, MissingField, ReadOptions

PREVIEWED_SHARDS = 8


def check_fields(shards: Sequence[InputShard], processor: ChunkProcessor) -> None:
    options = replace(processor.read_options, optional_fields=())
    _check(shards, options, some_may_lack=processor.skip_bad)
    for name in processor.keep:
        if not has_field(shards, options, name):  # a column that only some shards have is null in the rest
            _check(shards, replace(options, fields=(name,), field_type=None), some_may_lack=True)


def has_field(shards: Sequence[InputShard], options: ReadOptions, name: str) -> bool:
    """Whether the first records hold a value for it."""
    previews = _previews(shards, replace(options, fields=(), field_type=None, optional_fields=(name,)))
    return any(value is not None for _, chunk in previews for value in chunk.values(name))


def _check(shards: Sequence[InputShard], options: ReadOptions, *, some_may_lack: bool) -> None:
    previews = _previews(shards, options)
    lacking = [
        (shard, chunk.lines[position], cause)
        for shard, chunk in previews
        for position, cause in sorted(chunk.bad.items())
        if isinstance(cause, MissingField)
    ]
    any_has = any(len(chunk.bad) < len(chunk) for _, chunk in previews)
    if lacking and not (some_may_lack and any_has):
        shard, line, cause = lacking[0]
        raise RayprepError(f"{place(shard, line)}: {cause}" + f"\n{FIX_OR_SKIP}" * any_has)


def _previews(shards: Sequence[InputShard], options: ReadOptions) -> list[tuple[InputShard, Chunk]]:
    spread = shards[:: len(shards) // PREVIEWED_SHARDS + 1]
    return [(shard, chunk) for shard in spread if (chunk := preview(shard, options))]
