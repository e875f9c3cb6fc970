"""What the actors of a run are doing, in Ray's key-value store.

Ray Data says nothing of a block until it is done, and retries a crashing one for ever. The board gives
the driver live progress, gives a retry the history of its block, and tells actors when to give up. An
actor could hold it too, at the cost of one more process to start.
"""

import uuid
from dataclasses import dataclass, field

import msgspec
from ray.experimental import internal_kv as kv

NAMESPACE = b"rayprep"


class TaskStatus(msgspec.Struct):
    """A running block's. One that a new attempt finds was left by a crash."""

    node: str
    task: int = 0
    crashes: list[int] = msgspec.field(default_factory=list)
    """The task that was running at each crash."""
    num_bytes: int = 0
    num_tokens: int = 0


@dataclass(frozen=True)
class TaskStatusStore:
    beat_seconds: float
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def open(self) -> None:
        kv._internal_kv_put(f"{self.run}/open", b"", namespace=NAMESPACE)

    def is_open(self) -> bool:
        return bool(kv._internal_kv_exists(f"{self.run}/open", namespace=NAMESPACE))

    def close(self) -> None:
        kv._internal_kv_del(f"{self.run}/open", namespace=NAMESPACE)

    def erase(self) -> None:
        kv._internal_kv_del(f"{self.run}/", del_by_prefix=True, namespace=NAMESPACE)

    def post(self, block: int, status: TaskStatus) -> None:
        kv._internal_kv_put(self._key(block), msgspec.msgpack.encode(status), namespace=NAMESPACE)

    def remove(self, block: int) -> None:
        kv._internal_kv_del(self._key(block), namespace=NAMESPACE)

    def status(self, block: int) -> TaskStatus | None:
        data = kv._internal_kv_get(self._key(block), namespace=NAMESPACE)
        return msgspec.msgpack.decode(data, type=TaskStatus) if data else None

    def running(self) -> list[TaskStatus]:
        keys = kv._internal_kv_list(self._key(""), namespace=NAMESPACE)
        return [status for key in keys if (status := self.status(int(key.rpartition(b"/")[2])))]

    def _key(self, block: int | str) -> str:
        return f"{self.run}/blocks/{block}"
