"""Packing a stream's documents into rows, and sharing the rows out among the ranks."""

from collections.abc import Sequence
from dataclasses import dataclass

from rayprep.documents import Documents, TokenizerInfo
from rayprep.errors import whole_number
from rayprep.packing.options import PackingOptions, check_batch
from rayprep.packing.row_packer import RowPacker
from rayprep.packing.rows import Rows
from rayprep.training.schedule import Schedule


@dataclass(frozen=True)
class BatchingOptions:
    packing: PackingOptions
    tokenizer: TokenizerInfo
    has_masks: bool
    batch_size: int
    world_size: int
    start_batch: int

    def __post_init__(self) -> None:
        self.packing.resolved(has_masks=self.has_masks)
        for name, minimum in ("batch_size", 1), ("world_size", 1), ("start_batch", 0):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), minimum=minimum))
        check_batch(self.batch_size, self.packing.seq_len, self.world_size)


class RankBatcher:
    """Gives every rank the same number of whole batches, as a `Loader` with no shuffle does."""

    def __init__(self, batching: BatchingOptions) -> None:
        info = batching.tokenizer
        self.packer = RowPacker(
            batching.packing, dtype=info.dtype, pad_id=info.pad_id, has_masks=batching.has_masks
        )
        self._batch_size, self._world_size = batching.batch_size, batching.world_size
        self._step_rows = batching.batch_size * batching.world_size
        self._steps_to_skip = batching.start_batch
        self._held: list[Rows] = []

    def add(self, documents: Documents) -> list[Rows]:
        """Return each rank's rows for the steps that are now complete, or an empty list if there are none."""
        rows = self._hold(self.packer.add(documents))
        # The last step may need some rows of the one before it, until each rank is sure to have one.
        spare = self._world_size if self._world_size > 1 else 0
        num_rows = max(rows - spare, 0) // self._step_rows * self._step_rows
        return self._distribute(num_rows) if num_rows else []

    def finish(self) -> list[Rows]:
        """Return each rank's rows for the last steps, which are padded."""
        num_rows = self._hold(self.packer.finish())
        return self._distribute(num_rows) if num_rows else []

    def _hold(self, new: Rows) -> int:
        if len(new):
            self._held.append(new)
        return sum(map(len, self._held))

    def _distribute(self, num_rows: int) -> list[Rows]:
        rows, size = Rows.join(self._held), self._batch_size
        self._held = [rows[num_rows:]] if num_rows < len(rows) else []
        schedules = [
            Schedule(num_rows=num_rows, batch_size=size, rank=rank, world_size=self._world_size, tail="pad")
            for rank in range(self._world_size)
        ]
        steps = range(schedules[0].num_steps(0))
        steps, self._steps_to_skip = steps[self._steps_to_skip :], max(self._steps_to_skip - len(steps), 0)

        def batch(places: Sequence[int]) -> Rows:
            if len(places) == size and places[-1] - places[0] < size:
                return rows[places[0] : places[-1] + 1]
            return Rows.join([rows[:0], *(rows[place : place + 1] for place in places)]).padded(size)

        return [Rows.join([batch(it.places(0, step)) for step in steps]) for it in schedules] if steps else []
