"""Where the API turns to Ray. Ray takes seconds to import, so that waits until a job needs it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rayprep.options import RunOptions
from rayprep.sources.shard import InputShard
from rayprep.work.runner import Runner, SerialRunner


def open_runner(run: RunOptions) -> AbstractContextManager[Runner]:
    if run.workers == 0:
        return nullcontext(SerialRunner())
    from rayprep.runtime.pool import open_pool

    return open_pool(run.address, run.workers, run.verbose)


def shard_ray_dataset(dataset: Any, fingerprint: str | None) -> list[InputShard]:
    from rayprep.runtime.datasets import materialized_shards

    return list(materialized_shards(dataset, fingerprint))
