"""Finding a running Ray without importing it, which takes longer than a small job does."""

import os
import socket
import sys

from rayprep.work.ray import compat

CONNECT_SECONDS = 5


def wants_cluster(address: str | None) -> bool:
    """Return whether the user has named a Ray, or has one running."""
    ray = sys.modules.get("ray")
    return bool(
        address or os.environ.get("RAY_ADDRESS") or (ray and ray.is_initialized()) or running_address()
    )


def running_address() -> str | None:
    """Return the address that `ray start` last recorded on this machine, if that Ray still answers."""
    address = compat.recorded_address()
    return address if address and answers(address) else None


def answers(address: str) -> bool:
    """Check that something listens at the address. Without this check, Ray would retry for minutes."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS):
            return True
    except (OSError, ValueError, OverflowError):
        return False
