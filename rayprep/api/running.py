"""Deciding where a job runs: in the calling thread, on several threads, or on Ray.

Ray takes seconds to import, so that waits until a job needs it.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from rayprep.options import RunOptions
from rayprep.runtime.address import wants_cluster
from rayprep.sources.shard import InputShard
from rayprep.work.runner import Runner, SerialRunner
from rayprep.work.threads import ThreadRunner

Result = TypeVar("Result")


class Runners:
    """Opens a job's runner when it is first needed. A Ray that it starts ends with the `with` block."""

    def __init__(self, run: RunOptions) -> None:
        self._run = run
        self._runner: Runner | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def name(self) -> str | None:
        """The runner's name for the summary, or None if there was nothing to run."""
        return self._runner.name if self._runner else None

    def open(self, is_small: bool) -> Runner:
        if self._runner is None and self._needs_ray(is_small):
            from rayprep.runtime.pool import open_pool

            run = self._run
            self._runner = self._stack.enter_context(open_pool(run.address, run.workers, run.verbose))
        self._runner = self._runner or (SerialRunner() if self._run.workers == 0 else ThreadRunner())
        return self._runner

    def start_during(self, may_be_small: bool, work: Callable[[], Result]) -> Result:
        """Do some slow work. If the job is sure to need Ray, start Ray meanwhile."""
        if not self._needs_ray(may_be_small):
            return work()
        import rayprep.runtime.pool  # noqa: F401  # Two threads that import at once can deadlock.

        thread = ThreadPoolExecutor(1)
        result = thread.submit(work)
        thread.shutdown(wait=False)  # If Ray fails to start, its error should not wait for the work.
        self.open(may_be_small)
        return result.result()

    def _needs_ray(self, is_small: bool) -> bool:
        if self._run.workers is not None:
            return self._run.workers > 0
        return not is_small or wants_cluster(self._run.address)


def shard_ray_dataset(dataset: Any, fingerprint: str | None) -> list[InputShard]:
    from rayprep.runtime.datasets import materialized_shards

    return list(materialized_shards(dataset, fingerprint))
