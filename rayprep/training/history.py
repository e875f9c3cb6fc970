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

    def place(self, step: int) -> int:
        return self.position + (step - self.step) * self.batch_size * self.world_size


def continued(history: Sequence[Stretch], position: int, schedule: Schedule) -> list[Stretch]:
    """Return the history of an epoch that goes on from `position` under this schedule."""
    sizes = schedule.batch_size, schedule.world_size, schedule.tail
    earlier = [stretch for stretch in history if stretch.position < position]
    # If a state has no history, its steps are taken to have been of this size, unless they cannot have been.
    last = earlier[-1] if earlier else Stretch(0, 0, *sizes)
    step = last.step - (last.position - position) // (last.batch_size * last.world_size)
    is_aligned = min(last.place(step), schedule.num_rows) == position
    if is_aligned and (last.batch_size, last.world_size, last.tail) == sizes:
        return earlier or [last]
    return [*earlier, Stretch(step, position, *sizes)]


def places_at(history: Sequence[Stretch], step: int, schedule: Schedule) -> Sequence[int]:
    """Return the places that the schedule's rank takes in the step that has this number."""
    count = history[-1].step + len(schedule.steps(history[-1].position))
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
    schedule = replace(schedule, batch_size=then.batch_size, world_size=then.world_size, tail=then.tail)
    return schedule.places(then.place(step))
