"""What every kind of storage can do, and how it fails."""

import io
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self, TypeVar

from rayprep.errors import RayprepError
from rayprep.terminal import printable

# MERGED storage/store

Guard = Callable[[], object]
"""Called before a change is tried again. It raises an error if the change may no longer be made."""


def unguarded() -> None:
    pass


class Entry(NamedTuple):
    """A file or a folder, named relative to the folder that was listed."""

    name: str
    size: int = 0
    mtime_ns: int | None = None
    version: str = ""
    """The store's own name for these contents, such as an ETag. A read can insist on it."""
    is_folder: bool = False

    @property
    def revision(self) -> str:
        """What a receipt records. Stored receipts depend on this form. The hub lists hashes, not times."""
        return f"{self.size}:{self.version if self.mtime_ns is None else self.mtime_ns}"


class StoreError(RayprepError, OSError):
    """A store refused a request or kept failing. The message names the file, and gives the remedy."""


class ChangedError(StoreError):
    """A file is no longer the one that was listed."""

    @classmethod
    def at(cls, uri: str) -> "ChangedError":
        return cls(
            f"{printable(uri, keep='')} was changed or removed after this run listed it; "
            "wait until nothing writes to it, and run the same command again"
        )


class Store(ABC):
    """Serves the files of one disk, bucket or repository. Several threads may use one."""

    @abstractmethod
    def stat(self, uri: str) -> Entry | None:
        """Return the file's entry, or None if there is no file here."""

    @abstractmethod
    def is_folder(self, uri: str) -> bool: ...

    @abstractmethod
    def children(self, uri: str) -> list[Entry]:
        """List the files and folders directly in a folder. A folder that does not exist has none."""

    @abstractmethod
    def files(self, uri: str) -> list[Entry]:
        """List the files at any depth below a folder. A folder that does not exist has none."""

    @abstractmethod
    def read(self, uri: str, start: int, size: int | None, version: str = "") -> bytes:
        """Read up to `size` bytes. An object store raises `ChangedError` if it has another version."""

    @abstractmethod
    def open(
        self, uri: str, plan: Sequence[range], entry: Entry | None, buffer_bytes: int
    ) -> io.BufferedReader:
        """Open the file. See `Location.open`."""

    @abstractmethod
    def delete(self, uris: Sequence[str], guard: Guard = unguarded) -> Iterator[Sequence[str]]:
        """Delete the files, if they exist, in any order. Yield them in batches, once they are gone."""

    def move(self, source: str, target: str, guard: Guard = unguarded) -> None:
        """Put a file in the place of another. Readers of the target see one of the two, whole."""
        raise NotImplementedError

    def delete_folder(self, uri: str) -> None:
        list(self.delete([f"{uri}/{entry.name}" for entry in self.files(uri)]))

    def identity(self, uri: str, listed: Entry) -> str:
        """Return a value that no other contents of this size and time have, here or in another folder."""
        return listed.version.strip('"') or uri

    def is_unchanged(self, uri: str, listed: Entry) -> bool:
        now = self.stat(uri)
        # Some services put an ETag in quotes in one kind of answer only, and some list none.
        return bool(
            now and now.size == listed.size and listed.version.strip('"') in ("", now.version.strip('"'))
        )


# MERGED storage/concurrency
# Making many requests at once. Each one spends nearly all of its time waiting for the store.

REQUESTS = 32
CONNECTIONS = 2 * REQUESTS
"""The connections that a store keeps open."""

Item = TypeVar("Item")
Result = TypeVar("Result")


def concurrently(
    function: Callable[[Item], Result], items: Iterable[Item], at_once: int = REQUESTS
) -> Generator[Result]:
    """Do as `map` does, with several calls running at once on threads.

    The calling thread draws the items, and only as they are needed. However the iteration ends, the calls
    that have begun are waited for.
    """
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(at_once, "rayprep-request") as threads:
        for item in items:
            pending.append(threads.submit(function, item))
            if len(pending) == at_once:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class RequestPool:
    """A pool makes requests whose answers are needed later. It costs nothing until it is given one.

    Leaving its `with` block cancels the requests that have not begun, and waits for the others.
    """

    def __init__(self) -> None:
        self._threads: ThreadPoolExecutor | None = None
        self._owner = threading.get_ident()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._threads:
            # Garbage collection may close a generator on one of these threads, which cannot join itself.
            self._threads.shutdown(wait=threading.get_ident() == self._owner, cancel_futures=True)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        self._threads = self._threads or ThreadPoolExecutor(CONNECTIONS, "rayprep-request")
        return self._threads.submit(function, *arguments)
