"""The settings that rayprep gives Ray and Ray Data. Those that need Ray's internals go through compat.py."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray.data

from rayprep.runtime import compat

LOCAL_RAY_ENVIRONMENT = {
    "RAY_enable_metrics_collection": "0",
    # With these two, worker processes import Ray Data while the rest of Ray is still starting.
    "RAY_enable_worker_prestart": "1",
    "RAY_preload_python_modules": "ray.data",
    # NumPy would otherwise start a thread for each CPU in every process.
    "OPENBLAS_NUM_THREADS": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this makes 127.0.0.1 the node's address on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
"""The variables of a Ray that rayprep starts itself. They do not apply to a Ray that it joins."""

ACTOR_START_FAILURES = 3
"""How many actors in a row may die as they start. By default, the first one would end the job."""

GROW_AT_UTILIZATION = 1.0
"""The pool grows when every actor is busy. An actor takes one block at a time, so Ray's default, which is
above 1, would never be reached."""


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set these variables for a while. The others are not touched, as a thread may be reading them."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def configure_pool(dataset: ray.data.Dataset, *, verbose: bool) -> None:
    """Apply the pool's settings. A new dataset has its own copy of the context, so the caller's is safe."""
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = verbose
    compat.disable_no_progress_timeout(dataset)  # It would also end a long shard, or a wait for nodes.
    compat.set_actor_pool_limits(dataset, start_failures=ACTOR_START_FAILURES, grow_at=GROW_AT_UTILIZATION)
