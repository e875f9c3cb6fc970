"""Catches a misspelled field in a filter, a template or `by`, before any work.

Any record may lack such a field, so the check reads on until it finds one that has it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from rayprep.errors import RayprepError
from rayprep.records.filters import Filters
from rayprep.records.processor import naming_records, record_error
from rayprep.sources.callables import CallableShard
from rayprep.sources.discover import PREVIEW_BYTES
from rayprep.sources.files import FileShard
from rayprep.sources.shard import Chunk, InputShard, MissingField, ReadOptions
from rayprep.storage import concurrently
from rayprep.work.preflight import PREVIEWED_SHARDS, spread

SEARCHED_SHARDS = 64
SEARCHED_CHUNKS = 128
USUAL_TOOLS = ("tools", "functions")
ADVICE = {
    "where": " Put a text in quotes, and write record.get('a') for a field that is very rare.",
    "text_template": " Write record.get('a') for a field that is very rare.",
}


def check_named_fields(
    shards: Sequence[InputShard], options: ReadOptions, named: Mapping[str, str], filters: Filters | None
) -> None:
    """`named` has the option that names each field."""
    if not named or any(type(shard) is CallableShard for shard in shards):
        return  # A user's own function may yield its records only once.
    in_folders = {name for shard in shards if isinstance(shard, FileShard) for name, _ in shard.partitions}
    unseen = set(named) - in_folders.intersection(options.partition_fields)
    first, brief = (
        spread(shards, PREVIEWED_SHARDS),
        replace(options, chunk_bytes=PREVIEW_BYTES, reads_ahead=False),
    )
    for shard, chunk in _first_chunks(first, brief) if unseen else ():
        unseen -= _with_values(chunk, unseen)
        with naming_records(shard, chunk):
            unseen -= {name for name in unseen if filters and filters.creates(name, chunk)}
    if unseen:
        unseen = _search(spread(shards, SEARCHED_SHARDS), replace(options, limit=None), unseen)
    for name, option in named.items():
        if name in unseen and option == "tools_field" and not _has_tools(first, brief):
            continue  # A dataset may have no tools at all.
        if name in unseen and (error := _missing(first, brief, name)):
            raise RayprepError(
                f"{error}\n`{option}` names this field, and none of the sampled records has it."
                + ADVICE.get(option, "")
            )


def _search(shards: Sequence[InputShard], options: ReadOptions, fields: set[str]) -> set[str]:
    """Return the fields that have no value far into these shards."""
    unseen = set(fields)
    for shard in shards:
        for chunk in islice(shard.read(options), SEARCHED_CHUNKS // len(shards)):
            unseen -= _with_values(chunk, unseen)
            if not unseen:
                return unseen
    return unseen


def _has_tools(shards: Sequence[InputShard], options: ReadOptions) -> bool:
    chunks = _first_chunks(shards, replace(options, optional_fields=USUAL_TOOLS))
    return any(chunk.has_values(name) for _, chunk in chunks for name in USUAL_TOOLS)


def _missing(shards: Sequence[InputShard], options: ReadOptions, name: str) -> RayprepError | None:
    """Return a reader's own error for the field, which lists the others. A field of nulls is not missing."""
    options = replace(options, fields=(name,), optional_fields=(), field_type=None)
    errors, is_present = [], False
    for shard in shards:
        try:
            for _, chunk in _first_chunks([shard], options):
                is_present |= len(chunk.bad) < len(chunk)
                causes = [item for item in chunk.bad.items() if isinstance(item[1], MissingField)]
                errors += [record_error(shard, chunk.lines[at], cause) for at, cause in causes[:1]]
        except RayprepError as error:  # These records were just read, so only the field can be at fault.
            errors.append(error)
    # Every field of a null object reads as null, so that proves nothing about a nested name.
    return errors[0] if errors and ("." in name or not is_present) else None


def _first_chunks(shards: Sequence[InputShard], options: ReadOptions) -> Iterator[tuple[InputShard, Chunk]]:
    chunks = concurrently(lambda shard: next(filter(len, shard.read(options)), None), shards)
    return ((shard, chunk) for shard, chunk in zip(shards, chunks, strict=True) if chunk)


def _with_values(chunk: Chunk, fields: set[str]) -> set[str]:
    return {name for name in fields if chunk.has_values(name)}
