"""A loader reads ahead in two ways: it requests remote rows early, and it can make batches in a thread."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count, islice

from rayprep.storage.concurrency import Item, Result


def drawn_early(items: Iterator[Item], depth: int) -> Iterator[Item]:
    """Yield the items, and draw up to `depth` more than have been yielded.

    The lead grows by one with each item, so a reader that stops early wastes no more than it used.
    """
    drawn: deque[Item] = deque()
    for lead in count(1):
        drawn.extend(islice(items, min(lead, depth) + 1 - len(drawn)))
        if not drawn:
            return
        yield drawn.popleft()


def in_thread(function: Callable[[Item], Result], items: Iterable[Item], depth: int) -> Iterator[Result]:
    """Do as `map` does, with a thread that works `depth` items ahead. A depth of 0 needs no thread."""
    if not depth:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    thread = ThreadPoolExecutor(1, "rayprep-prefetch")
    try:
        for item in items:
            pending.append(thread.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        thread.shutdown(wait=False, cancel_futures=True)
