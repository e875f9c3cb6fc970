"""What the tests of storage do again and again."""

import random
import threading
from contextlib import contextmanager
from urllib.parse import unquote

import rayprep
from tests.tokenizers_used import GPT2

LARGE = random.Random(0).randbytes(1 << 20) * 35 + b"end"  # more than one part of an upload, on each store


def tokenize(inputs, output, **options):
    return rayprep.tokenize(inputs, output, **{"tokenizer": GPT2, "workers": 0, "progress": False, **options})


def copied(place, folder):
    """Copy a local folder to the place, and return its URI there."""
    place.store.upload(folder, f"{place.uri}/{folder.name}")
    return f"{place.uri}/{folder.name}"


def requests_to(store, method, suffix):
    return [path for verb, path in store.proxy.requests if verb == method and unquote(path).endswith(suffix)]


@contextmanager
def holding_up(store, is_wanted):
    """Keep the first wanted request in the proxy until the block ends. Yield an event for its arrival."""
    arrived, released = threading.Event(), threading.Event()

    def fault(method, path):
        if is_wanted(method, path) and not arrived.is_set():
            arrived.set()
            released.wait(120)

    store.proxy.fault = fault
    try:
        yield arrived
    finally:
        released.set()


def meeting(store, count, is_wanted):
    """Let the first `count` wanted requests go on only together. Return an event for their meeting."""
    met = threading.Event()
    barrier = threading.Barrier(count, met.set, timeout=20)

    def fault(method, path):
        if is_wanted(method, path) and not met.is_set() and not barrier.broken:
            barrier.wait()

    store.proxy.fault = fault
    return met
