"""The driver's view of a running pool: how far its blocks are, and which workers have stopped reporting."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rayprep.runtime import compat
from rayprep.runtime.actor import GRACE_SECONDS, BlockResult
from rayprep.runtime.compat import ActorProcess
from rayprep.runtime.session import cluster_cpus
from rayprep.runtime.status import TaskStatus, TaskStatusStore
from rayprep.runtime.watchdog import watchdog
from rayprep.terminal import plural, some
from rayprep.work.progress import Progress
from rayprep.work.runner import Task

SILENT_SECONDS = 15.0
"""A worker is named in the progress lines once it has not reported for this long."""
MIN_SILENT_POLLS = 3  # On a large cluster, reports are seconds apart.


class PoolMonitor:
    """Reads the status store, and keeps `progress` up to date.

    Silence is measured in the driver's own polls. So no clocks are compared, and a driver that was suspended
    does not take its workers for silent.
    """

    def __init__(
        self, statuses: TaskStatusStore, blocks: Sequence[Sequence[Task]], progress: Progress
    ) -> None:
        self._statuses = statuses
        self._blocks = blocks
        self._progress = progress
        self._finished = 0, 0
        """The bytes and the tokens of the finished blocks."""
        self._running: dict[int, tuple[TaskStatus, int]] = {}
        """The status of each running block, and the number of polls since it last changed."""
        self._silent_polls = max(SILENT_SECONDS / statuses.beat_seconds, MIN_SILENT_POLLS)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the actors as they work. On the way out, tell them to stop, wait for that, and end them."""
        statuses, done = self._statuses, threading.Event()

        def watch() -> None:
            while not done.wait(statuses.beat_seconds):
                self.poll()

        statuses.open()
        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            with watchdog(statuses.run, self._describe, self._reporting):
                yield
        finally:
            done.set()
            thread.join()
            statuses.close()
            deadline = time.monotonic() + 2 * statuses.beat_seconds + GRACE_SECONDS
            while statuses.running() and time.monotonic() < deadline:
                time.sleep(0.05)
            statuses.erase()
            # Ray Data only drops its handles, so an actor would keep its CPU while any copy of one is left.
            for actor in compat.actor_processes(statuses.run):
                compat.kill_actor(actor.actor_id, no_restart=True)

    def add_finished(self, block: BlockResult) -> None:
        self._finished = self._finished[0] + block.num_bytes, self._finished[1] + block.num_tokens

    def poll(self) -> None:
        # These are read before the statuses, so that a block that finishes meanwhile is not counted twice.
        num_bytes, num_tokens = self._finished
        running = {}
        for status in self._statuses.running():
            last, polls = self._running.get(status.block, (None, 0))
            running[status.block] = status, polls + 1 if status == last else 0
            num_bytes, num_tokens = num_bytes + status.num_bytes, num_tokens + status.num_tokens
        self._running, progress = running, self._progress
        progress.update(max(num_bytes, progress.num_bytes), max(num_tokens, progress.num_tokens))
        obstacle = self._silence() if cluster_cpus() else "waiting for nodes with CPUs"
        progress.status = obstacle or self._activity()
        progress.is_waiting = bool(obstacle)  # Set last, because it makes the display print the status.

    def _activity(self) -> str:
        if not self._running:
            return "starting workers"
        num_nodes = len({status.node for status, _ in self._running.values()})
        return plural(len(self._running), "worker") + (f" on {num_nodes:,} nodes" if num_nodes > 1 else "")

    def _silence(self) -> str | None:
        silent = [
            f"{self._shard_and_node(status)} for {polls * self._statuses.beat_seconds:.0f} s"
            for status, polls in self._running.values()
            if polls >= self._silent_polls
        ]
        return f"no report from {some(sorted(silent), 3)}" if silent else None

    def _reporting(self) -> set[str]:
        return {status.actor for status, polls in self._running.values() if polls < self._silent_polls}

    def _describe(self, actor: ActorProcess) -> str:
        for status, _ in self._running.values():
            if status.actor == actor.actor_id:
                return f"the worker of {self._shard_and_node(status)}"
        return f"a worker on {actor.host}"

    def _shard_and_node(self, status: TaskStatus) -> str:
        return f'shard "{self._blocks[status.block][status.task].name}" on {status.host}'
