"""A schedule says which places of an epoch's order a rank takes at each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rayprep.errors import require, whole_number

Tail = Literal["pad", "drop", "wrap"]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Each step takes the next `batch_size * world_size` places, and divides them among the ranks.

    The ranks together have therefore always seen a prefix of the order. The length of that prefix is enough
    to resume with any batch size and any number of ranks.
    """

    num_rows: int
    batch_size: int
    rank: int
    world_size: int
    tail: Tail

    def __post_init__(self) -> None:
        for name, minimum in (("batch_size", 1), ("world_size", 1), ("rank", 0)):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), minimum=minimum))
        require(self.rank < self.world_size, f"rank {self.rank} is not below world_size {self.world_size}")

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.world_size

    def num_steps(self, start: int) -> int:
        """Return the number of steps from place `start` to the end of the epoch."""
        whole, rest = divmod(self.num_rows - start, self.rows_per_step)
        return whole + (rest > 0 and self.tail != "drop")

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
