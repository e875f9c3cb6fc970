"""Keeping Ray's own messages off the terminal."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

STDERR = 2
CORE_NOTICE = re.compile(rb"\[[^]\n]* I \d+ \d+\] .*\n")


@contextmanager
def quiet_core() -> Iterator[None]:
    """Around `ray.init`. Ray's C++ core writes to stderr itself, also to say that it was told not to."""
    level = os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")
    with mock.patch.dict(os.environ, RAY_BACKEND_LOG_LEVEL=level), tempfile.TemporaryFile() as held:
        original = os.dup(STDERR)
        os.dup2(held.fileno(), STDERR)
        try:
            yield
        finally:
            os.dup2(original, STDERR)
            os.close(original)
            held.seek(0)
            os.write(STDERR, CORE_NOTICE.sub(b"", held.read()))


@contextmanager
def quiet_ray_data() -> Iterator[None]:
    def silence(_: logging.LogRecord) -> bool:
        return False

    handlers = [handler for handler in logging.getLogger("ray.data").handlers if handler.name == "console"]
    for handler in handlers:
        handler.addFilter(silence)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(silence)
