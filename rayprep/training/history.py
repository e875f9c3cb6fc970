"""A history says how an epoch's steps were taken, since a resume may change the batch size and the ranks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import msgspec

from rayprep.errors import require
from rayprep.training.schedule import Schedule, Tail

Count = Annotated[int, msgspec.Meta(ge=0)]
Size = Annotated[int, msgspec.Meta(ge=1)]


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
