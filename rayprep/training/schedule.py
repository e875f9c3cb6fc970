"""Which places of an order each rank takes at each step, for a `Loader` and for a stream alike.

A resume may change the batch size and the ranks, so a history says how an epoch's steps were taken.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import msgspec

from rayprep.errors import require, whole_number
from rayprep.packing.options import check_batch

Tail = Literal["pad", "drop", "wrap"]

Count = Annotated[int, msgspec.Meta(ge=0)]
Size = Annotated[int, msgspec.Meta(ge=1)]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Each step takes the next `batch_size * world_size` places, and divides them among the ranks.

    The ranks together have therefore always seen a prefix of the order. The length of that prefix is enough
    to resume with any batch size and any number of ranks.
    """

    num_rows: int
    seq_len: int
    batch_size: int
    rank: int
    world_size: int
    tail: Tail

    def __post_init__(self) -> None:
        for name, minimum in (("batch_size", 1), ("world_size", 1), ("rank", 0)):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), minimum=minimum))
        require(self.rank < self.world_size, f"rank {self.rank} is not below world_size {self.world_size}")
        check_batch(self.batch_size, self.seq_len, self.world_size)

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.world_size

    def num_steps(self, start: int) -> int:
        """Return the number of steps from place `start` to the end of the epoch."""
        whole, rest = divmod(self.num_rows - start, self.rows_per_step)
        return whole + (rest > 0 and self.tail != "drop")

    def num_settled(self) -> int:
        """Return the number of places whose steps would be the same if more rows were to come."""
        spare = self.world_size if self.world_size > 1 else 0  # The last step may need these; see `place`.
        return max(self.num_rows - spare, 0) // self.rows_per_step * self.rows_per_step

    def place(self, start: int, num_steps: int) -> int:
        """Return the place that is reached from `start` after this many steps."""
        place = min(start + num_steps * self.rows_per_step, self.num_rows)
        # A batch of only padding has no mean loss, so the step before the last leaves a row for each rank.
        can_spare = num_steps and self.tail == "pad" and self.batch_size > 1
        is_short = 0 < self.num_rows - place < self.world_size
        return self.num_rows - self.world_size if can_spare and is_short else place

    def places(self, start: int, step: int) -> Sequence[int]:
        """Return this rank's places in a step, which is counted from place `start`."""
        return self.share(self.place(start, step), self.place(start, step + 1))

    def share(self, first: int, end: int) -> Sequence[int]:
        """Return this rank's share of a step's places. If there are too few, its batch will be padded."""
        if self.tail == "pad" and end - first < self.rows_per_step:
            return range(first + self.rank, end, self.world_size)
        first += self.rank * self.batch_size
        places = range(first, first + self.batch_size)
        return places if places.stop <= self.num_rows else [place % self.num_rows for place in places]


class Stretch(msgspec.Struct, frozen=True):
    """A stretch is a run of steps of one size. It begins with step number `step`, at place `position`."""

    step: Count
    position: Count
    batch_size: Size
    world_size: Size
    tail: Tail

    def schedule(self, now: Schedule, rank: int = 0) -> Schedule:
        return replace(now, batch_size=self.batch_size, world_size=self.world_size, tail=self.tail, rank=rank)


def continued(history: Sequence[Stretch], position: int, schedule: Schedule) -> list[Stretch]:
    """Return the history of an epoch that goes on from `position` under this schedule."""
    sizes = schedule.batch_size, schedule.world_size, schedule.tail
    earlier = [stretch for stretch in history if stretch.position < position]
    # If a state has no history, its steps are taken to have been of this size, unless they cannot have been.
    last = earlier[-1] if earlier else Stretch(0, 0, *sizes)
    count = -((last.position - position) // (last.batch_size * last.world_size))
    if (last.batch_size, last.world_size, last.tail) == sizes and schedule.place(
        last.position, count
    ) == position:
        return earlier or [last]
    return [*earlier, Stretch(last.step + count, position, *sizes)]


def places_at(history: Sequence[Stretch], step: int, schedule: Schedule) -> Sequence[int]:
    """Return the places that the schedule's rank takes in the step that has this number."""
    count = history[-1].step + schedule.num_steps(history[-1].position)
    require(step < count, f"there is no step {step}: this epoch has {count}, numbered from 0")
    require(
        step >= history[0].step,
        f"step {step} came before a resume, from a state that does not record its batch size; "
        "ask a new loader with the batch size and ranks of that time",
    )
    then = next(stretch for stretch in reversed(history) if stretch.step <= step)
    require(
        schedule.rank < then.world_size,
        f"rank {schedule.rank} had no batch at step {step}, when `world_size` was {then.world_size}",
    )
    schedule, count = then.schedule(schedule, schedule.rank), step - then.step
    ends = (stretch.position for stretch in history if stretch.step == step + 1)
    return schedule.share(
        schedule.place(then.position, count), next(ends, schedule.place(then.position, count + 1))
    )
