"""Getting a Ray to run on: the caller's, a running cluster, or a local one that lasts for the job."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import ray
from ray._private import node, ray_constants, utils
from ray.exceptions import AuthenticationError

from rayprep.errors import RayprepError, require
from rayprep.runtime.quiet import quiet_core

CONNECT_SECONDS = 5
LOCAL_ENVIRONMENT = {
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "1",  # with the next, workers import while the rest of Ray starts
    "RAY_preload_python_modules": "ray.data",
    "OPENBLAS_NUM_THREADS": "1",  # or NumPy starts a thread for each CPU, in each process
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this makes 127.0.0.1 the node's address
}

_lock = threading.Lock()
_num_users = 0
_cleanup = ExitStack()


@contextmanager
def connected(address: str | None = None, *, verbose: bool = False) -> Iterator[None]:
    """A Ray that rayprep connected to or started is left by its last user. The caller's own stays."""
    global _num_users
    with _lock:
        if not ray.is_initialized():
            _connect(address, verbose)
        _num_users += 1
    try:
        yield
    finally:
        with _lock:
            _num_users -= 1
            if not _num_users:
                _cleanup.close()


def cluster_cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def _connect(address: str | None, verbose: bool) -> None:
    address = _find_cluster(address or os.environ.get("RAY_ADDRESS"))
    with ExitStack() as cleanup:
        cleanup.enter_context(_sigterm_handler_kept())
        cleanup.callback(ray.shutdown)
        level = logging.INFO if verbose else logging.ERROR
        handler = signal.getsignal(signal.SIGTERM)
        try:
            with (
                nullcontext() if verbose else quiet_core(),
                _local_settings(verbose) if address == "local" else nullcontext(),
            ):
                ray.init(address, logging_level=level, log_to_driver=verbose)
        except AuthenticationError as error:
            raise RayprepError(
                f"the Ray cluster at {address} wants its token; set RAY_AUTH_TOKEN, "
                "or copy ~/.ray/auth_token from the head node"
            ) from error
        except (ConnectionError, RuntimeError) as error:
            raise RayprepError(f"cannot use Ray at {address}: {error}") from error
        if callable(handler):  # the caller's own, which Ray has just replaced
            _set_sigterm_handler(handler)
        _cleanup.push(cleanup.pop_all())


def _find_cluster(address: str | None) -> str:
    if address in (None, "", "auto"):
        running = utils.read_ray_address()  # left by `ray start`, also after a crash
        if running and _answers(running):
            return str(running)
        require(address != "auto", "no Ray is running on this machine; start one, or leave out the address")
        return "local"
    assert address
    require(
        "://" not in address,
        f"{address} is a Ray Client or dashboard address, which cannot run Ray Data; "
        "use `ray job submit`, or run on a node of the cluster with HOST:6379",
    )
    require(address == "local" or _answers(address), f"no Ray cluster answers at {address}; give HOST:PORT")
    return address


def _answers(address: str) -> bool:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS):
            return True
    except (OSError, ValueError, OverflowError):
        return False


@contextmanager
def _local_settings(verbose: bool) -> Iterator[None]:
    """One node on 127.0.0.1, without the services that it has no use for. Ray has no options for this.

    Each takes a second or so to start, and the API server would ask three clouds' metadata addresses
    where it is, even with the dashboard and usage statistics off.
    """
    with (
        mock.patch.dict(os.environ, LOCAL_ENVIRONMENT),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),  # or it uploads the folder
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(node.Node, "start_monitor"),
        nullcontext() if verbose else mock.patch.object(node.Node, "start_log_monitor"),
        # As if ray[default] were not installed, so that the node's agent collects nothing.
        mock.patch.object(utils, "get_dashboard_dependency_error", return_value=ImportError()),
    ):
        yield


@contextmanager
def _sigterm_handler_kept() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        _set_sigterm_handler(handler)


def _set_sigterm_handler(handler: "signal._HANDLER") -> None:
    if threading.current_thread() is threading.main_thread() and handler is not None:
        signal.signal(signal.SIGTERM, handler)
