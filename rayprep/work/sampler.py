"""Every look at the inputs' records that is taken outside the work itself."""

from collections.abc import Generator, Iterator, Sequence, Sized
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from rayprep.records.ids import telling_fields
from rayprep.records.plain import NamedPath
from rayprep.sources.fields import NUMBER_LISTS
from rayprep.sources.files import FileShard
from rayprep.sources.rows import CallableShard
from rayprep.sources.shard import Chunk, InputShard, ReadOptions
from rayprep.storage import concurrently
from rayprep.work.tasks import input_size

PREVIEWED_SHARDS = 8
PREVIEW_BYTES = 64 << 10
FIRST_RECORDS = 1000
SAMPLED_PER_SHARD = 8
SEARCHED_WHOLE_BYTES = 256 << 20
SEARCHED_WHOLE_SHARDS = 4096
SEARCHED_SHARDS = 64
SEARCHED_CHUNKS = 128

Previews = list[tuple[InputShard, Chunk]]


@dataclass(frozen=True)
class Sampler:
    """Reads the start of some shards. It calls no user's function, which may yield its records only once."""

    shards: Sequence[InputShard]
    options: ReadOptions

    @property
    def sees_all(self) -> bool:
        return all(map(_can_be_read_again, self.shards))

    def reading(self, **changes: Any) -> "Sampler":
        """Return a sampler of the same shards, with these changes to its options."""
        return replace(self, options=replace(self.options, **changes))

    def each(self) -> list["Sampler"]:
        """Return a sampler for each shard that is previewed."""
        return [replace(self, shards=[shard]) for shard in self._spread(PREVIEWED_SHARDS)]

    def known_fields(self) -> set[str]:
        """Return the fields that are there without a look at any record."""
        names = {name for it in self.shards if isinstance(it, FileShard) for name, _ in it.partitions}
        return names.intersection(self.options.partition_fields)

    def previews(self) -> Previews:
        """Return the first few records of several shards."""
        brief = self.reading(chunk_bytes=PREVIEW_BYTES, reads_ahead=False)
        shards = self._spread(PREVIEWED_SHARDS)
        chunks = concurrently(lambda shard: next(filter(len, brief._read(shard)), None), shards)
        return [(shard, chunk) for shard, chunk in zip(shards, chunks, strict=True) if chunk]

    def first_records(self, *fields: str) -> Iterator[dict[str, Any]]:
        """Yield the first records in order, each with those of `fields` that are neither null nor empty."""
        one_by_one = self.reading(
            fields=(), field_type=None, optional_fields=fields, chunk_bytes=1, reads_ahead=False
        )
        chunks = chain.from_iterable(map(one_by_one._read, self.shards))
        rows = (row for chunk in chunks for row in zip(*map(chunk.values, fields), strict=True))
        for row in islice(rows, FIRST_RECORDS):
            named = zip(fields, row, strict=True)
            yield {name: value for name, value in named if isinstance(value, Sized) and len(value)}

    def fields_beside(self, ids_field: str) -> list[str]:
        """Return the fields that may hold a mask for ready-made ids, or show that they are packed."""

        def sample(shard: Sampler) -> list[dict[str, Any]]:
            return list(islice(filter(None, shard.first_records(ids_field, NUMBER_LISTS)), SAMPLED_PER_SHARD))

        return telling_fields(chain.from_iterable(concurrently(sample, self.each())), ids_field)

    def unseen(self, paths: list[NamedPath]) -> list[NamedPath]:
        """Return the paths that are nowhere in a small input, or not far into some shards of a large one."""
        if not paths:
            return []
        size = input_size(self.shards)
        is_small = (
            size is not None and size <= SEARCHED_WHOLE_BYTES and len(self.shards) <= SEARCHED_WHOLE_SHARDS
        )
        shards = self.shards if is_small else self._spread(SEARCHED_SHARDS)
        found: set[NamedPath] = set()

        def search(shard: InputShard) -> None:
            with closing(self.reading(limit=None)._read(shard)) as whole:
                chunks = islice(whole, None if is_small else SEARCHED_CHUNKS // len(shards))
                while not found.issuperset(paths) and (chunk := next(chunks, None)) is not None:
                    found.update([path for path in paths if path not in found and path.is_in(chunk)])

        for _ in concurrently(search, shards):
            if found.issuperset(paths):
                break
        return [path for path in paths if path not in found]

    def _spread(self, most: int) -> Sequence[InputShard]:
        """Choose at most this many shards, at even distances."""
        return self.shards[:: len(self.shards) // most + 1]

    def _read(self, shard: InputShard) -> Generator[Chunk]:
        if _can_be_read_again(shard):
            yield from shard.read(self.options)


def _can_be_read_again(shard: InputShard) -> bool:
    return type(shard) is not CallableShard
