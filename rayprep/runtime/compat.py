"""Every use of Ray's internals. These may change in any release of Ray, so no other module touches them.

The one exception is address.py, which knows where `ray start` records its address and must not import Ray.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

import ray.data
from ray._private import node, ray_constants, utils
from ray.data.block import BlockAccessor
from ray.experimental import internal_kv

KV_NAMESPACE = b"rayprep"


# Starting Ray


@contextmanager
def minimal_local_node(*, log_monitor: bool) -> Iterator[None]:
    """Make `ray.init` start its node on 127.0.0.1, without the services that rayprep does not use.

    Ray has no options for this. Each service takes about a second to start. The API server would also ask
    three clouds' metadata addresses where it is, even with the dashboard and usage statistics off.
    """
    with (
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Under `uv run`, Ray would otherwise upload the current folder.
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(node.Node, "start_monitor"),
        nullcontext() if log_monitor else mock.patch.object(node.Node, "start_log_monitor"),
        # Ray then acts as if ray[default] were not installed, so the node's agent collects nothing.
        mock.patch.object(utils, "get_dashboard_dependency_error", return_value=ImportError()),
    ):
        yield


# The cluster's key-value store


def kv_put(key: str, value: bytes) -> None:
    internal_kv._internal_kv_put(key, value, namespace=KV_NAMESPACE)


def kv_get(key: str) -> bytes | None:
    value: bytes | None = internal_kv._internal_kv_get(key, namespace=KV_NAMESPACE)
    return value


def kv_keys(prefix: str) -> list[str]:
    return [key.decode() for key in internal_kv._internal_kv_list(prefix, namespace=KV_NAMESPACE)]


def kv_delete(key: str, *, is_prefix: bool = False) -> None:
    internal_kv._internal_kv_del(key, del_by_prefix=is_prefix, namespace=KV_NAMESPACE)


# Ray Data


def iter_blocks(dataset: ray.data.Dataset) -> Iterator[tuple[Any, int, int]]:
    """Run the dataset, and yield a reference to each block with its numbers of rows and bytes.

    Unlike Ray's public iterators, this does not fetch the blocks to this process.
    """
    for bundle in dataset.iter_internal_ref_bundles():
        for reference, metadata in zip(bundle.block_refs, bundle.metadata, strict=True):
            yield reference, metadata.num_rows or 0, metadata.size_bytes or 0


def block_to_arrow(block: Any) -> Any:
    """Return a block, which may be a pandas DataFrame, as an Arrow table."""
    return BlockAccessor.for_block(block).to_arrow()


def copy_with_own_context(dataset: ray.data.Dataset) -> ray.data.Dataset:
    """Return a copy of the dataset whose settings can change without changing the original's."""
    return ray.data.Dataset.copy(dataset, _deep_copy=True)


def disable_no_progress_timeout(dataset: ray.data.Dataset) -> None:
    """Stop Ray Data from failing this dataset's run when it produces no block for a long time."""
    dataset.context.execution_no_progress_timeout_s = -1


def set_actor_pool_limits(dataset: ray.data.Dataset, *, start_failures: int, grow_at: float) -> None:
    """Set how many actors in a row may die as they start, and the utilization at which a pool grows."""
    dataset.context.max_consecutive_actor_init_deaths = start_failures
    dataset.context.autoscaling_config.actor_pool_util_upscaling_threshold = grow_at


def ray_data_console_handlers() -> list[logging.Handler]:
    """Return the logging handlers through which Ray Data writes to the terminal."""
    return [handler for handler in logging.getLogger("ray.data").handlers if handler.name == "console"]
