"""Wait for what another process or thread does."""

import time


def wait_for(condition, what="a condition", seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result
