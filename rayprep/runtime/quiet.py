"""Keeps Ray's own messages off the terminal."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from rayprep.runtime import compat
from rayprep.runtime.settings import environment

STDERR = 2
CORE_NOTICE = re.compile(rb"\[[^]\n]* I \d+ \d+\] .*\n")


@contextmanager
def quiet_core() -> Iterator[None]:
    """Hide the notices that Ray's C++ core prints during `ray.init`.

    The core writes straight to stderr, and it announces even a change of its log level. So stderr is held in
    a file, and everything but the notices is printed afterwards.
    """
    level = os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")
    with environment({"RAY_BACKEND_LOG_LEVEL": level}), tempfile.TemporaryFile() as held:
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
    """Hide Ray Data's log from the terminal. Its log files still get every line."""

    def silence(_: logging.LogRecord) -> bool:
        return False

    handlers = compat.ray_data_console_handlers()
    for handler in handlers:
        handler.addFilter(silence)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(silence)
