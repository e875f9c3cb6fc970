"""One pass of a stream on Ray: a packer actor, the workers that feed it, and its consumers' handles."""

import atexit
import os
import threading
import traceback
import uuid
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

import ray
import ray.data
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayprep.commands.stream.input import Chunks, StreamInput
from rayprep.commands.stream.packer import BatchingOptions, Packer
from rayprep.documents import Tally
from rayprep.errors import RayprepError, require
from rayprep.options import RunOptions
from rayprep.packing.rows import Rows
from rayprep.packing.stats import PackingStats
from rayprep.work.progress import Progress
from rayprep.work.ray.monitor import watchdog
from rayprep.work.ray.pool import Pool
from rayprep.work.ray.session import connected, skip_restart_warning, stream_workers
from rayprep.work.runner import Report, Runner, SerialRunner, Worker
from rayprep.work.tasks import Task

NAMESPACE = "rayprep"
CLOSE_SECONDS = 10
GONE = "the stream's packer is gone: the stream was closed or has ended, or its process or node died or froze"
IMPORTED_BY = os.getpid()


@dataclass(frozen=True)
class _PackerHandle:
    """Where to find a packer. It holds no Ray object, so any process in the cluster can unpickle it."""

    name: str
    address: str

    def rows(self, rank: int) -> Generator[Rows]:
        # A fork has its parent's connection without the threads that serve it, so it would hang.
        require(
            os.getpid() == IMPORTED_BY or not ray.is_initialized(),
            'a forked process cannot use Ray; start the ranks with multiprocessing\'s "spawn" method',
        )
        with connected(self.address):
            try:
                packer = ray.get_actor(self.name, NAMESPACE)
            except ValueError:
                raise RayprepError(GONE) from None
            require(
                _get(packer.join.remote(rank)),
                f"rank {rank} has been read already; to start again, close the stream and take new shards",
            )
            try:
                pending = packer.take.remote(rank)
                while taken := _get(pending):
                    if isinstance(taken, Exception):
                        raise taken
                    pending = packer.take.remote(rank)  # The next rows travel while these are trained on.
                    yield from taken
            finally:
                if ray.is_initialized():  # Otherwise collecting a leftover iterator would start Ray again.
                    with suppress(RayError):
                        ray.get(packer.leave.remote(rank))


@dataclass(frozen=True)
class _StreamWorker(Worker[tuple[int, Tally]]):
    read: Callable[[Task], Chunks]
    packer: Any

    def work(self, task: Task, report: Report) -> Callable[[], tuple[int, Tally]]:
        total, number, sent = Tally(), 0, None
        with closing(self.read(task)) as chunks:
            for documents, tally in chunks:
                self._confirm(sent)  # Waiting only now lets a chunk be encoded while the last one travels.
                sent = self.packer.put.remote(task.number, number, documents)
                total, number = total + tally, number + 1
        self._confirm(sent)
        self._confirm(self.packer.put.remote(task.number, number, None))
        return lambda: (task.number, total)

    def _confirm(self, sent: Any) -> None:
        require(sent is None or _get(sent), "the stream was closed")


class StreamSession:
    """A thread of the driver runs the workers, and tells the packer if they fail.

    Neither the packer nor the workers reserve a CPU, so trainers can always have them all.
    """

    def __init__(self, input: StreamInput, batching: BatchingOptions, run: RunOptions) -> None:
        self.result: tuple[list[Tally], PackingStats] | None = None
        with ExitStack() as session:
            session.enter_context(connected(run.address, verbose=run.verbose))
            skip_restart_warning()
            context = ray.get_runtime_context()
            self.handle = _PackerHandle(f"packer-{uuid.uuid4().hex}", context.gcs_address)
            workers = stream_workers(run.workers)
            self._packer: Any = (
                ray.remote(Packer)
                .options(
                    name=self.handle.name,
                    namespace=NAMESPACE,
                    num_cpus=0,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(context.get_node_id(), soft=False),
                    max_concurrency=2 * (batching.schedule.world_size + workers) + 16,
                )
                .remote(batching, len(input.tasks) + 1)  # The last task is the driver's check.
            )
            runner = Pool(workers, run.verbose, reserve_cpus=False) if input.is_parallel else SerialRunner()
            self._thread = threading.Thread(target=self._pump, args=(runner, input), daemon=True)
            self._thread.start()
            self._session = session.pop_all()
        atexit.register(self.close)

    def wait(self, seconds: float | None = CLOSE_SECONDS) -> None:
        """Wait until the workers are freed, which happens once every rank has left."""
        self._thread.join(seconds)

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._thread.is_alive() and ray.is_initialized():
            ray.kill(self._packer)
            self.wait()
        self._session.close()

    def _pump(self, runner: Runner, input: StreamInput) -> None:
        packer = self._packer
        # A packer's tokens cannot be made again, so the ranks get an error if it freezes or dies.
        with watchdog(self.handle.name, lambda _: "the stream's packer"), suppress(RayError):
            try:
                with closing(
                    runner.run(_StreamWorker(input.read, packer), input.tasks, Progress())
                ) as results:
                    tallies = [tally for _, tally in sorted(results, key=lambda result: result[0])]
                input.check(tallies)
                if ray.is_initialized():
                    ray.get(packer.put.remote(len(input.tasks), 0, None))
            except Exception as error:
                tallies = None
                failure = error if isinstance(error, RayprepError) else RuntimeError(traceback.format_exc())
                if ray.is_initialized():
                    ray.get(packer.fail.remote(failure))
            if ray.is_initialized():
                stats = ray.get(packer.stats.remote())
                self.result = None if tallies is None or stats is None else (tallies, stats)
                ray.kill(packer)


def _get(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayActorError:
        raise RayprepError(GONE) from None
