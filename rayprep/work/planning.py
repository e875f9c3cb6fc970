"""Cutting work so that every CPU stays busy: huge shards into parts, and tiny tasks into blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rayprep.corpus.folder import PARTS
from rayprep.sources.shard import InputShard
from rayprep.storage import digest
from rayprep.work.runner import Task

MIN_PART_BYTES = 8 << 20
MAX_PART_BYTES = 1 << 30
BLOCK_BYTES = 16 << 20  # Ray Data spends some 30 ms on a block
MAX_BLOCKS = 2000
TASK_OVERHEAD_BYTES = 128 << 10  # opening and publishing a shard costs as much as encoding this
UNKNOWN_BYTES = 1 << 30

SomeTask = TypeVar("SomeTask", bound=Task)


@dataclass(frozen=True)
class ShardTask:
    shard: InputShard
    part: int | None = None
    """Its number, if it is one of several parts."""

    @property
    def name(self) -> str:
        return self.shard.name

    @property
    def size(self) -> int | None:
        return self.shard.size

    @property
    def output_name(self) -> str:
        if self.part is None:
            return self.name
        return f"{PARTS}/{digest([self.name, self.shard.revision, self.part])}"


def split(shard: InputShard, part_bytes: int) -> list[ShardTask]:
    parts = shard.split(part_bytes)
    if len(parts) == 1:
        return [ShardTask(shard)]
    return [ShardTask(part, number) for number, part in enumerate(parts)]


def balanced_tasks(shards: Sequence[InputShard], cpus: int, corpus_bytes: int) -> list[ShardTask]:
    """Joining parts copies their tokens again, so only a shard that would hold up the job is split."""
    share = sum(shard.size or 0 for shard in shards) // cpus
    # From the whole corpus and a power of two, so that a resumed run cuts the same parts and reuses them.
    part_bytes = 1 << (corpus_bytes // cpus // 16).bit_length()
    part_bytes = max(min(part_bytes, MAX_PART_BYTES), MIN_PART_BYTES)
    tasks = []
    for shard in shards:
        too_large = cpus > 1 and (shard.size or 0) > max(share // 2, 2 * part_bytes)
        tasks += split(shard, part_bytes) if too_large else [ShardTask(shard)]
    return largest_first(tasks)


def largest_first(tasks: Iterable[SomeTask]) -> list[SomeTask]:
    return sorted(tasks, key=_weight, reverse=True)


def blocks_of(tasks: Sequence[SomeTask], cpus: int) -> list[list[SomeTask]]:
    """Runs of consecutive tasks. A block is Ray Data's unit of balancing and retrying."""
    total = sum(map(_weight, tasks))
    target = max(min(BLOCK_BYTES, total // (4 * cpus)), total // max(MAX_BLOCKS, 4 * cpus))
    blocks: list[list[SomeTask]] = []
    filled = target
    for task in tasks:
        if filled >= target:
            blocks.append([])
            filled = 0
        blocks[-1].append(task)
        filled += _weight(task)
    return blocks


def total_size(tasks: Sequence[Task]) -> int | None:
    sizes = [task.size for task in tasks if task.size is not None]
    return sum(sizes) if len(sizes) == len(tasks) else None


def _weight(task: Task) -> int:
    return TASK_OVERHEAD_BYTES + (UNKNOWN_BYTES if task.size is None else task.size)
