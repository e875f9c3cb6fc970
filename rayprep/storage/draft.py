"""Files that appear whole or not at all."""

import os
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

from rayprep.storage.hashing import Checksum, Hasher
from rayprep.storage.location import Location

S3_COPY_LIMIT = 5 << 30
QUEUED_BYTES = 64 << 20
UNSYNCED_BYTES = 8 << 20


class Draft:
    """A file written under a unique name in `scratch`, and moved to `target` by `publish`.

    Object stores need the temporary name too: pyarrow uploads whatever a stream holds when it is closed or
    collected, even after an exception. Leaving the `with` block unpublished deletes the draft.
    """

    def __init__(self, target: Location, scratch: Location) -> None:
        self._target = target
        self._temporary = scratch / f"{uuid.uuid4().hex}.tmp"
        self._file = _create(self._temporary)
        self._hasher = Hasher()
        self._syncer = ThreadPoolExecutor(1, "rayprep-sync")  # Its thread starts only for a large local file.
        self._sync: Future[None] | None = None
        self._unsynced = 0
        self.closed = False  # pyarrow can write to any object that has this and write().

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._syncer.shutdown()
        if not self.closed:
            self.closed = True
            with suppress(OSError):  # The first failure is the one to report.
                self._file.close()
            with suppress(OSError):
                self._temporary.delete()

    def write(self, data: Any) -> None:
        """Append bytes, or a contiguous array."""
        view = memoryview(data)
        _write(self._file, view)
        self._hasher.update(view)
        self._unsynced += view.nbytes
        # The disk catches up while more is encoded, so that `publish` has little to wait for.
        if (
            self._unsynced >= UNSYNCED_BYTES
            and self._target.is_local
            and (not self._sync or self._sync.done())
        ):
            self._finish_sync()
            self._sync, self._unsynced = self._syncer.submit(os.fsync, self._file.fileno()), 0

    def publish(self) -> Checksum:
        if self._target.is_local:
            self._finish_sync()
            self._file.flush()
            os.fsync(self._file.fileno())  # Otherwise a power cut could leave the name without the bytes.
        self._file.close()
        _move(self._temporary, self._target, self._hasher.checksum.size)
        self.closed = True
        return self._hasher.checksum

    def _finish_sync(self) -> None:
        """Raise the background sync's error, if it had one. The system reports a failed write only once."""
        if self._sync:
            self._sync.result()


def _create(location: Location) -> Any:
    if not location.is_local:
        return location.filesystem.open_output_stream(location.path, compression=None)
    os.makedirs(location.parent.path, exist_ok=True)
    return open(location.path, "wb")


def _write(file: Any, data: memoryview) -> None:
    """pyarrow queues uploads without limit, so wait for them now and then."""
    before = file.tell()
    file.write(data)
    if before // QUEUED_BYTES != (before + data.nbytes) // QUEUED_BYTES:
        file.flush()


def _move(origin: Location, target: Location, size: int) -> None:
    if target.is_local:
        os.makedirs(target.parent.path, exist_ok=True)
        os.replace(origin.path, target.path)
    elif size < S3_COPY_LIMIT or not target.uri.startswith("s3://"):
        target.filesystem.move(origin.path, target.path)
    else:
        _upload_again(origin, target)
        origin.delete()


def _upload_again(origin: Location, target: Location) -> None:
    """Copy an object that is too large for S3 to copy in one request."""
    try:
        with _create(target) as file:
            for buffer in origin.buffers():
                _write(file, memoryview(buffer))
    except BaseException:
        with suppress(OSError):  # If the short object stays, no receipt matches its size.
            target.delete()
        raise
