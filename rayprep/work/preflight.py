"""A look at the inputs' first records, to catch a wrong field name or doubled data before Ray starts."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from rayprep.documents import Tally
from rayprep.errors import RayprepError, require
from rayprep.records.plain import NamedPath
from rayprep.records.processor import FIX_OR_SKIP, ChunkProcessor, Filters, naming_records, record_error
from rayprep.sources.discover import PREVIEW_BYTES, Inputs, preview
from rayprep.sources.fields import USUAL_NAMES, wrong_shape
from rayprep.sources.files import FileShard
from rayprep.sources.layout import two_formats
from rayprep.sources.listing import Found
from rayprep.sources.rows import CallableShard
from rayprep.sources.shard import Chunk, InputShard, MissingField, ReadOptions
from rayprep.storage import concurrently
from rayprep.terminal import shown_name, some
from rayprep.work.tasks import input_size

# MERGED work/preflight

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


# MERGED work/named_fields
# Catches a misspelled field in a filter, a template, `keep` or `by`.
#
# Any record may lack such a field, so the check before the work reads on until it finds one that has it.
# What that cannot settle is checked again at the end, when every record has been seen.

SEARCHED_WHOLE_BYTES = 256 << 20
SEARCHED_WHOLE_SHARDS = 4096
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
    paths = [NamedPath(option, field) for field, option in named.items()]
    # A transform may make what a template reads.
    paths += (
        [it for it in filters.inner_paths if it.option == "where" or not filters.transform] if filters else []
    )
    if not paths or not _can_be_sampled(shards):
        return
    in_folders = {name for shard in shards if isinstance(shard, FileShard) for name, _ in shard.partitions}
    supplied = in_folders.intersection(options.partition_fields)
    unseen = [path for path in paths if path.steps or path.field not in supplied]
    first, brief = spread(shards, PREVIEWED_SHARDS), _brief(options)
    for shard, chunk in _first_chunks(first, brief) if unseen else ():
        with naming_records(shard, chunk):
            unseen = [
                path
                for path in unseen
                if not path.is_in(chunk)
                and (path.steps or not (filters and filters.creates(path.field, chunk)))
            ]
    for path in _search(shards, options, unseen):
        if path.steps:
            raise _never_seen(path, "none of the sampled records has it", _first_chunks(first, brief))
        if path.option == "tools_field" and not _has_tools(first, brief):
            continue  # A dataset may have no tools at all.
        if error := _missing(first, brief, path.field):
            raise RayprepError(
                f"{error}\n`{path.option}` names this field, and none of the sampled records has it."
                + ADVICE.get(path.option, "")
            )


def confirm_named_fields(total: Tally, shards: Sequence[InputShard], processor: ChunkProcessor) -> None:
    """Fail a run in which no record had something that an option names."""
    unseen, options = [path for path in processor.named if str(path) in total.unseen], processor.read_options
    first = spread(shards, PREVIEWED_SHARDS) if _can_be_sampled(shards) else []
    for path in _search(shards, options, unseen) if options.limit and first else unseen:
        # A pipeline has no shards. Its columns were checked against its schema.
        if path.steps or (shards and not _is_null_throughout(first, _brief(options), path.field)):
            raise _never_seen(path, "no record has a value there", _first_chunks(first, _brief(options)))


def _never_seen(path: NamedPath, cause: str, chunks: Iterator[tuple[InputShard, Chunk]]) -> RayprepError:
    keys = {shown_name(key[:40]): None for _, chunk in chunks for key in path.neighbours(chunk)}
    found = f" (found: {some(list(keys), 12)})" if keys else ""
    way_on = "Write .get('a') for a name that may be absent." if path.option in ADVICE else "Or leave it out."
    return RayprepError(f'`{path.option}` names "{path}", and {cause}{found}. Check its spelling. {way_on}')


def _can_be_sampled(shards: Sequence[InputShard]) -> bool:
    """A user's own function may yield its records only once."""
    return not any(type(shard) is CallableShard for shard in shards)


def _brief(options: ReadOptions) -> ReadOptions:
    return replace(options, chunk_bytes=PREVIEW_BYTES, reads_ahead=False)


def _search(shards: Sequence[InputShard], options: ReadOptions, paths: list[NamedPath]) -> list[NamedPath]:
    """Return the paths that are nowhere in a small input, or not far into some shards of a large one."""
    size = input_size(shards)
    is_small = size is not None and size <= SEARCHED_WHOLE_BYTES and len(shards) <= SEARCHED_WHOLE_SHARDS
    shards = shards if is_small else spread(shards, SEARCHED_SHARDS)
    found: set[NamedPath] = set()

    def search(shard: InputShard) -> None:
        chunks = islice(
            shard.read(replace(options, limit=None)), None if is_small else SEARCHED_CHUNKS // len(shards)
        )
        while not found.issuperset(paths) and (chunk := next(chunks, None)) is not None:
            found.update([path for path in paths if path not in found and path.is_in(chunk)])

    for _ in concurrently(search, shards) if paths else ():
        if found.issuperset(paths):
            break
    return [path for path in paths if path not in found]


def _is_null_throughout(shards: Sequence[InputShard], options: ReadOptions, name: str) -> bool:
    """Tell a field that is there, with only nulls, from one that is absent."""
    parent = name.rpartition(".")[0] or name
    options = replace(options, fields=(name,), optional_fields=(parent,), field_type=None)
    for shard in shards:
        with suppress(RayprepError):
            for _, chunk in _first_chunks([shard], options):
                # Without a schema, every field of a null object reads as null.
                has_schema = not isinstance(chunk.columns[name], list)
                if len(chunk.bad) < len(chunk) and (parent == name or has_schema or chunk.has_values(parent)):
                    return True
    return False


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
