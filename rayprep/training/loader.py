"""`Loader` gives one rank its shuffled batches, and can resume in the middle of an epoch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from rayprep.arguments import public_class
from rayprep.declarations import Without
from rayprep.errors import require, require_flag, whole_number
from rayprep.packing.options import BatchFormat
from rayprep.packing.rows import Batch, Rows, to_batch
from rayprep.storage import RequestPool
from rayprep.training import callers
from rayprep.training.dataset import PackedDataset
from rayprep.training.mixture import Mixture
from rayprep.training.order import Permutation
from rayprep.training.ranks import Ranks
from rayprep.training.schedule import Schedule, Stretch, Tail, continued, places_at
from rayprep.training.state import LoaderState, join_workers, read_state
from rayprep.training.workers import (
    IterableForTorch,
    SharedLoaderState,
    dataloader_worker,
    drawn_early,
    in_thread,
)

ROWS_AHEAD = 256  # This many remote rows keep every connection busy, even while one request is slow.


@dataclass
class _Cursor:
    """A cursor holds a loader's epoch, and three places in that epoch's order."""

    epoch: int
    start: int
    """The place where the next pass will begin."""
    began: int
    """The place where the latest pass began."""
    position: int
    """The place just after the last batch that was delivered."""


@public_class
class Loader(IterableForTorch):
    """One rank's batches of packed rows. Each rank gets the same number, and together they see each row once.

    Each `iter()` begins the epoch again, so looking at a batch consumes nothing. After `load_state_dict`,
    it begins where the state was saved, until that epoch is finished or another is set.

    Args:
        rows: A `PackedDataset`, or a mixture of several.
        batch_size: The number of rows in this rank's batch.
        rank: This process's data-parallel rank. The default comes from torch.distributed or the launcher.
        world_size: The number of such ranks. The default comes from the same place.
        shuffle: Take the rows in a random order, which is different in each epoch.
        seed: The seed of that order. It must be the same on every rank.
        tail: What to do if the rows do not fill the epoch's last step. "pad" adds rows that have no loss,
            "drop" leaves the step out, and "wrap" takes the epoch's first rows again.
        prefetch: Read this many batches ahead, in a thread. Rows in an object store are requested ahead
            whatever this says.

    Example:
        >>> loader = rayprep.Loader(rayprep.PackedDataset("tokens", seq_len=128), batch_size=4)
        >>> next(iter(loader))["labels"].shape
        (4, 128)
    """

    def __init__(
        self,
        rows: PackedDataset | Mixture,
        *,
        batch_size: int,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        tail: Tail = "pad",
        prefetch: int = 0,
        tensors: Annotated[BatchFormat, Without(("reset_positions", "segment_ids"))],
    ) -> None:
        require_flag("shuffle", shuffle)
        self._rows, self._ranks = rows, Ranks.find(rank, world_size)
        rank, world_size = self._ranks.rank, self._ranks.world_size
        self._schedule = Schedule(
            num_rows=len(rows),
            seq_len=rows.seq_len,
            batch_size=batch_size,
            rank=rank,
            world_size=world_size,
            tail=tail,
        )
        self._seed = whole_number("seed", seed, minimum=0) if shuffle else None
        self._prefetch = whole_number("prefetch", prefetch, minimum=0)
        self._format = replace(rows._format, return_tensors=tensors.return_tensors, flatten=tensors.flatten)
        self._shared = SharedLoaderState()
        self._history: list[Stretch] = []
        self._loaded_epoch = 0
        """The epoch of a loaded state, until its pass has ended. An earlier one would discard that state."""
        self._asked_epoch: int | None = None
        self._seek(0, 0)
        if shuffle:
            rows._expect_random_reads()

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch, even after a resume."""
        return self._schedule.num_steps(0)

    def __iter__(self) -> Iterator[Batch]:
        callers.refuse_accelerate()
        callers.wrap_collator(self._format.reset_positions)
        self._ranks.confirm()
        worker = dataloader_worker()
        if worker and (posted := self._shared.read()):
            self._seek(*posted)
        cursor = self._cursor
        if worker and self._shared.starts_over(worker.num_workers):
            cursor.start = 0
        cursor.position = cursor.began = cursor.start
        if not worker:
            self._shared.post(cursor.epoch, cursor.start)
        # A DataLoader asks its workers in turn, which puts the batches back in order.
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        if self._schedule.num_steps(cursor.start) <= first:  # torchdata drops a finished pass unread.
            self._end_pass(cursor)
        return self._deliver(cursor, cursor.began, first, stride)

    @property
    def epoch(self) -> int:
        """The current epoch, as `set_epoch` or `load_state_dict` last set it. It starts at 0."""
        has_begun = self._asked_epoch is not None or self._cursor.position
        self._load_waiting_state(search=not has_begun)  # A search is too slow for every step.
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, which decides the order of the rows. Call it on every rank before each epoch.

        Args:
            epoch: The epoch's number, from 0. If it is the epoch of a state that was just loaded, the
                loader still resumes where that state was saved.
        """
        callers.refuse_accelerate()
        self._load_waiting_state(search=True)
        self._enter(whole_number("epoch", epoch, minimum=0))

    def documents(self, step: int) -> list[Any]:
        """Return the numbers of the documents in this rank's batch at a step of the current epoch.

        `corpus[number]` and `corpus.origin(number)` take them. Each is listed once, in the batch's order,
        even if the batch holds only some of it. No token is read. For a mixture, each item is a tuple
        `(index, number)`, where `index` is the position of the document's dataset in the list given to `mix`.

        Args:
            step: The number of batches that came before this one in the epoch. A resume continues the count
                of the run that saved the state, even with another batch size or number of ranks.
        """
        epoch = self._cursor.epoch
        history = continued(self._history, self._began, self._schedule)
        places = places_at(history, whole_number("step", step, minimum=0), self._schedule)
        rows = self._order(epoch)(places)
        paths = dict.fromkeys(path for row in rows for path in self._rows._documents(row, epoch))
        return [path if len(path) > 1 else path[0] for path in paths]

    def state_dict(self, *, num_delivered: int | None = None) -> dict[str, Any]:
        """Return the loader's position after the last batch that it delivered.

        The result is a small dict that can be saved as JSON. It is the same on every rank.

        Args:
            num_delivered: The number of batches that training has received in this pass. Give it if
                something reads ahead of training, as a DataLoader's workers do.
        """
        cursor, began = self._cursor, self._began
        if num_delivered is None:
            require(
                not self._has_workers,
                "the loader cannot see what a DataLoader's workers have delivered; "
                "count the batches of this pass and call state_dict(num_delivered=count)",
            )
            position = cursor.position
        else:
            count = whole_number("num_delivered", num_delivered, minimum=0)
            most = self._schedule.num_steps(began)
            require(count <= most, f"`num_delivered` is {count}, but this pass has only {most} batches")
            position = self._schedule.place(began, count)
        # A worker's position means something only together with the size of its steps.
        goes_on = position > began or dataloader_worker()
        earlier = [stretch for stretch in self._history if stretch.position < began]
        return LoaderState(
            fingerprint=self._rows._digest,
            seed=self._seed,
            epoch=cursor.epoch,
            position=position,
            split=self._rows._split,
            history=continued(earlier, began, self._schedule) if goes_on else earlier,
        ).saved()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration resume from a saved position.

        Args:
            state: A result of `state_dict`, from a loader with the same rows, `shuffle` and `seed`. Its
                batch size and number of ranks may have been different.
        """
        saved = read_state(state, self._rows, self._seed)
        if dataloader_worker() and saved.history:
            then, now = saved.history[-1].schedule(self._schedule), self._schedule
            require(
                then.rows_per_step == now.rows_per_step,
                "the workers' states are for another batch size or number of ranks; "
                "call loader.set_epoch(loader.epoch) after loading the state, and before the loop",
            )
        self._restore(saved)
        # torchdata loads a state when the loop begins, which is after the loop has set its epoch.
        is_late = dataloader_worker() or callers.caller(callers.TORCHDATA) is not None
        if is_late and self._asked_epoch is not None:
            self._enter(self._asked_epoch)

    def _load_waiting_state(self, *, search: bool) -> None:
        states, num_steps = callers.take_waiting_state(self, search=search)
        if states:
            read = [read_state(state, self._rows, self._seed) for state in states]
            self._restore(join_workers(read, num_steps, self._schedule))

    def _restore(self, state: LoaderState) -> None:
        self._history, self._loaded_epoch = state.history, state.epoch
        self._seek(state.epoch, state.position)

    def _enter(self, epoch: int) -> None:
        require(
            epoch >= self._loaded_epoch,
            f"the state that was loaded is of epoch {self._loaded_epoch}, and going back to epoch {epoch} "
            "would discard it; loop over range(loader.epoch, ...)",
        )
        if epoch > self._loaded_epoch:
            self._loaded_epoch = 0
        self._asked_epoch = epoch
        self._seek(epoch, self._cursor.start if epoch == self._cursor.epoch else 0)

    @property
    def _has_workers(self) -> bool:
        return self._shared.has_workers and not dataloader_worker()

    @property
    def _began(self) -> int:
        """The place where the latest pass began, whether this process or its workers made it."""
        return self._shared.start if self._has_workers else self._cursor.began

    def _seek(self, epoch: int, start: int) -> None:
        # The cursor is replaced, so that an earlier pass that is still running cannot move it.
        self._cursor = _Cursor(epoch, start, start, start)
        self._shared.post(epoch, start)

    def _order(self, epoch: int) -> Callable[[Sequence[int]], list[int]]:
        """Return a function that gives the rows at some places of an epoch's order."""
        num_rows = self._schedule.num_rows
        order = range(num_rows) if self._seed is None else Permutation(num_rows, f"{self._seed} {epoch}")
        return lambda places: [order[place] for place in places]

    def _deliver(self, cursor: _Cursor, start: int, first: int, stride: int) -> Iterator[Batch]:
        """Yield the batches from place `start` on, taking step `first` and every `stride`-th after it."""
        schedule, rows_at = self._schedule, self._order(cursor.epoch)
        is_local = all(view.files.root.is_local for view in self._rows._views)
        depth = 0 if is_local else -(-ROWS_AHEAD // schedule.batch_size)

        def finish(wait: Callable[[], Rows]) -> Batch:
            return to_batch(wait(), schedule.batch_size, self._format)

        with RequestPool() as pool:
            steps = range(first, schedule.num_steps(start), stride)
            places = (schedule.places(start, step) for step in steps)
            requests = (self._rows._request(rows_at(each), cursor.epoch, pool) for each in places)
            for count, batch in enumerate(in_thread(finish, drawn_early(requests, depth), self._prefetch), 1):
                cursor.position = schedule.place(start, count * stride)
                yield batch
        self._end_pass(cursor)

    def _end_pass(self, cursor: _Cursor) -> None:
        if worker := dataloader_worker():
            self._shared.note_finished(worker.id)
        elif cursor is self._cursor:
            cursor.start = self._loaded_epoch = 0
            self._shared.post(cursor.epoch, 0)
