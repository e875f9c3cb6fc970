"""What the actors of a run are doing, kept in Ray's key-value store.

Ray Data reports nothing about a block until it is done, and retries a crashing block forever. So this store
gives the driver live progress, tells a retry how often its block has crashed, and tells actors when to stop.
An actor could hold the same data through public calls alone, but every run would have to start its process.
"""

import uuid
from dataclasses import dataclass, field

import msgspec

from rayprep.work.ray import compat


class TaskStatus(msgspec.Struct):
    """The progress of a running block. If a retry finds one, the last attempt crashed."""

    block: int
    actor: str
    node: str
    """The id that Ray gave the node."""
    host: str
    """The node's address, by which messages name it."""
    task: int = 0
    """The position in the block of the task that is running."""
    crashes: list[int] = msgspec.field(default_factory=list)
    """The task that was running at each earlier crash."""
    num_bytes: int = 0
    num_tokens: int = 0
    beats: int = 0
    """This grows with each report, so the driver can tell a slow task from a silent worker."""


@dataclass(frozen=True)
class TaskStatusStore:
    """The statuses of one run's blocks. Actors work only while the driver keeps the store open."""

    beat_seconds: float
    """The time between an actor's reports, and between the driver's reads."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def open(self) -> None:
        compat.kv_put(f"{self.run}/open", b"yes")

    def is_open(self) -> bool:
        return bool(compat.kv_get(f"{self.run}/open"))

    def close(self) -> None:
        compat.kv_delete(f"{self.run}/open")

    def erase(self) -> None:
        compat.kv_delete(f"{self.run}/", is_prefix=True)

    def post(self, status: TaskStatus) -> None:
        compat.kv_put(self._key(status.block), msgspec.msgpack.encode(status))

    def remove(self, block: int) -> None:
        compat.kv_delete(self._key(block))

    def status(self, block: int) -> TaskStatus | None:
        data = compat.kv_get(self._key(block))
        return _decode(data) if data else None

    def running(self) -> list[TaskStatus]:
        return [_decode(data) for data in compat.kv_values(self._key(""))]

    def _key(self, block: int | str) -> str:
        return f"{self.run}/blocks/{block}"


_decode = msgspec.msgpack.Decoder(TaskStatus).decode
