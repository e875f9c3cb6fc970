"""Inside a pool's actor: running a block of tasks, and telling the board."""

import functools
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray

from rayprep.errors import RayprepError, require
from rayprep.runtime.status import TaskStatus, TaskStatusStore
from rayprep.storage import Location, storage_errors
from rayprep.tokenizer.engines import ONE_THREAD
from rayprep.work.runner import Task, Worker

MAX_CRASHES = 3
GRACE_SECONDS = 2.0


@dataclass(frozen=True)
class BlockResult:
    results: list[Any]
    num_bytes: int
    num_tokens: int


def use_one_thread() -> None:
    os.environ.update(ONE_THREAD)
    pa.set_cpu_count(1)


@dataclass(frozen=True)
class BlockRunner:
    worker: Worker[Any, Any]
    statuses: TaskStatusStore
    blocks: list["ray.ObjectRef[list[Task]]"]
    service_settings: dict[str, str]
    """The driver's, so that a URI means the same bucket on every node."""

    def run(self, block: int) -> BlockResult | RayprepError:
        """Run the tasks of one block. An error that the user can fix is returned, for the driver to raise."""
        try:
            return self._run(block)
        except RayprepError as error:
            return error

    def _run(self, block: int) -> BlockResult:
        use_one_thread()
        os.environ.update(self.service_settings)
        require(self.statuses.is_open(), "the run was stopped")
        tasks = ray.get(self.blocks[block])
        status = TaskStatus(ray.get_runtime_context().get_node_id(), crashes=self._crashes(block, tasks))
        results = []
        with self._heartbeat(block, status) as stopped, storage_errors():

            def report(num_bytes: int, num_tokens: int) -> None:
                require(not stopped.is_set(), "the run was stopped")
                status.num_bytes += num_bytes
                status.num_tokens += num_tokens

            for status.task, task in enumerate(tasks):
                self.statuses.post(block, status)
                for path in self.worker.needs(task):
                    _require_visible(path)
                results.append(self.worker(task, report))
        return BlockResult(results, status.num_bytes, status.num_tokens)

    def _crashes(self, block: int, tasks: list[Task]) -> list[int]:
        last = self.statuses.status(block)
        if last is None:
            return []
        if not any(node["NodeID"] == last.node and node["Alive"] for node in ray.nodes()):  # type: ignore[no-untyped-call]
            return last.crashes  # a lost node is no fault of the shard's
        crashes = [*last.crashes, last.task]
        if crashes.count(last.task) >= MAX_CRASHES:
            self.statuses.remove(block)
            raise RayprepError(
                f'shard "{tasks[last.task].name}" crashed its worker {MAX_CRASHES} times, perhaps for lack '
                "of memory; try fewer `workers` or a lower `max_record_mb`, "
                "or see Ray's logs with `verbose=True`"
            )
        return crashes

    @contextmanager
    def _heartbeat(self, block: int, status: TaskStatus) -> Iterator[threading.Event]:
        done, stopped = threading.Event(), threading.Event()

        def beat() -> None:
            while not done.wait(self.statuses.beat_seconds):
                if not self.statuses.is_open():
                    stopped.set()
                    if not done.wait(GRACE_SECONDS):  # stuck in the user's code, or in a huge document
                        self.statuses.remove(block)
                        os._exit(0)
                    return
                self.statuses.post(block, status)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield stopped
        finally:
            done.set()
            thread.join()
            self.statuses.remove(block)


@functools.lru_cache  # on an object store, each look is a request
def _require_visible(path: str) -> None:
    location = Location(path)
    if location.is_local:
        require(
            os.path.exists(path),
            f"the node {socket.gethostname()} cannot see {path}\n"
            "On a cluster, inputs and output must be on storage that every node shares: "
            "s3://, gs://, or a network file system mounted at the same path.",
        )
    else:
        require(
            location.stat(), f"the node {socket.gethostname()} cannot see {path}; is another run using it?"
        )
