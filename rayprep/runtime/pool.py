"""A pool of Ray Data actors that runs tasks. Only tasks and receipts pass through Ray, never text."""

import pickle
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import ray
import ray.cloudpickle
import ray.data

from rayprep.errors import RayprepError
from rayprep.runtime.actor import GRACE_SECONDS, BlockResult, BlockRunner
from rayprep.runtime.quiet import quiet_ray_data
from rayprep.runtime.session import cluster_cpus, connected
from rayprep.runtime.status import TaskStatus, TaskStatusStore
from rayprep.storage import service_settings
from rayprep.terminal import plural
from rayprep.version import __version__
from rayprep.work.planning import blocks_of
from rayprep.work.progress import Progress
from rayprep.work.runner import Result, Task, Worker

BEAT_SECONDS = 0.5
BEATS_PER_SECOND = 500  # over all actors, to spare Ray's control store
GUESSED_CPUS = 256  # to plan for on a cluster that has none yet
ACTOR_START_FAILURES = 3  # in a row; by default, one actor that dies as it starts ends the job


@dataclass
class Pool:
    workers: int | None = None
    verbose: bool = False
    reserve_cpus: bool = True
    """Without this the pool has a fixed size, and runs beside whatever holds the CPUs."""

    @property
    def cpus(self) -> int:
        """The cluster may grow to `workers`, and work that is cut for today's nodes leaves none for more."""
        return self.workers or cluster_cpus() or GUESSED_CPUS

    def run(
        self, worker: Worker[Any, Result], tasks: Sequence[Task], progress: Progress
    ) -> Generator[Result]:
        if not tasks:
            return
        cpus = self.cpus
        blocks = blocks_of(tasks, cpus)
        statuses = TaskStatusStore(max(BEAT_SECONDS, min(cpus, len(blocks)) / BEATS_PER_SECOND))
        try:
            runner = ray.put(
                BlockRunner(worker, statuses, [ray.put(block) for block in blocks], service_settings())
            )
        except TypeError as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise RayprepError(
                f"the input cannot be sent to the workers ({cause}); "
                "open files and connections inside each shard's function, or pass workers=0"
            ) from error
        finished: list[tuple[int, int]] = []
        with nullcontext() if self.verbose else quiet_ray_data(), _watching(statuses, finished, progress):
            for bundle in self._dataset(runner, len(blocks)).iter_internal_ref_bundles():
                for table in ray.get(list(bundle.block_refs)):
                    for block in map(_unpack, table["outcome"].to_pylist()):
                        finished.append((block.num_bytes, block.num_tokens))
                        yield from block.results

    def _dataset(self, runner: "ray.ObjectRef[BlockRunner]", num_blocks: int) -> ray.data.Dataset:
        # from_items needs no CPU, so a pool that holds them all cannot starve it.
        dataset = ray.data.from_items(list(range(num_blocks)), override_num_blocks=num_blocks)
        context = dataset.context  # a copy of the caller's
        context.enable_progress_bars = context.print_on_execution_start = self.verbose
        context.execution_no_progress_timeout_s = -1  # it would also end a long shard, or a wait for nodes
        context.max_consecutive_actor_init_deaths = ACTOR_START_FAILURES
        # With one task each, the actors never reach the default of more than full use.
        context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
        most = min(self.workers or num_blocks, num_blocks)
        first = min(max(cluster_cpus(), 1), most) if self.reserve_cpus else most
        return dataset.map_batches(
            _entry_point(),
            fn_constructor_args=([runner], __version__),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=int(self.reserve_cpus),
            compute=ray.data.ActorPoolStrategy(
                min_size=1 if self.reserve_cpus else most,
                initial_size=first,
                max_size=most,
                max_tasks_in_flight_per_actor=1,  # with more, long tasks queue up on one actor
            ),
        )


@contextmanager
def open_pool(address: str | None, workers: int | None, verbose: bool) -> Iterator[Pool]:
    with connected(address, verbose=verbose):
        yield Pool(workers, verbose)


def _entry_point() -> type:
    """A local class travels by value, so it runs, and can say what is wrong, where rayprep is missing.

    Failures come back as results: Ray would retry a failing constructor, and wrap and log an exception.
    """

    class Rayprep:
        def __init__(self, references: list[Any], version: str) -> None:
            self._reference, self._version, self._runner = references[0], version, None

        def __call__(self, batch: Any) -> Any:
            import socket
            import traceback

            import pyarrow

            outcomes = []
            for block in batch["item"].to_pylist():
                try:
                    outcome = self._load().run(block)
                except ImportError as error:
                    outcome = ImportError(f"{error} on the node {socket.gethostname()}")
                except Exception:
                    outcome = RuntimeError(traceback.format_exc())
                outcomes.append(ray.cloudpickle.dumps(outcome))  # type: ignore[no-untyped-call]
            return pyarrow.table({"outcome": pyarrow.array(outcomes, pyarrow.large_binary())})

        def _load(self) -> Any:
            if self._runner is None:
                import importlib

                found = importlib.import_module("rayprep").__version__
                if found != self._version:
                    raise ImportError(f"rayprep is {self._version} on the driver and {found}")
                importlib.import_module("rayprep.runtime.actor")
                self._runner = ray.get(self._reference)
            return self._runner

    return Rayprep


def _unpack(data: bytes) -> BlockResult:
    outcome = pickle.loads(data)
    if isinstance(outcome, BlockResult):
        return outcome
    if isinstance(outcome, ImportError):
        raise RayprepError(
            f"{outcome}\nEvery node needs rayprep and its dependencies: install them in the nodes' image, "
            "or send them with a runtime environment such as jobs/runtime-env.yaml."
        )
    raise outcome


def _activity(running: list[TaskStatus]) -> str:
    if not running:
        return "starting workers"
    num_nodes = len({status.node for status in running})
    return plural(len(running), "worker") + (f" on {num_nodes:,} nodes" if num_nodes > 1 else "")


@contextmanager
def _watching(
    statuses: TaskStatusStore, finished: list[tuple[int, int]], progress: Progress
) -> Iterator[None]:
    """Keep `progress` up to date. On the way out, tell the actors to stop, and wait until they have."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(statuses.beat_seconds):
            counted = list(finished)
            running = statuses.running()
            counted += [(status.num_bytes, status.num_tokens) for status in running]
            num_bytes, num_tokens = (sum(pair[column] for pair in counted) for column in (0, 1))
            progress.update(max(num_bytes, progress.num_bytes), max(num_tokens, progress.num_tokens))
            is_waiting = not cluster_cpus()
            progress.status = "waiting for nodes with CPUs" if is_waiting else _activity(running)
            progress.is_waiting = is_waiting  # Set last, because it makes the display print the status.

    statuses.open()
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        statuses.close()
        deadline = time.monotonic() + 2 * statuses.beat_seconds + GRACE_SECONDS
        while statuses.running() and time.monotonic() < deadline:
            time.sleep(0.05)
        statuses.erase()
