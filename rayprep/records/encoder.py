"""How a record becomes a document."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from rayprep.documents import Documents
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine


@dataclass(frozen=True)
class EncodedRecords:
    documents: Documents
    """One for each record. Empty and bad records have no tokens."""
    bad: dict[int, str]
    """The chunk's bad records, and those that the recipe refused: the cause, by position."""
    num_bytes: int


class RecordEncoder(Protocol):
    """A frozen, picklable value."""

    @property
    def kind(self) -> str:
        """One of "text", "chat" and "completion". The last two give masks."""

    @property
    def fields(self) -> tuple[str, ...]: ...

    @property
    def optional_fields(self) -> tuple[str, ...]: ...

    @property
    def settings(self) -> dict[str, Any]:
        """What in it changes the output, by the name of its option, as short JSON values."""

    def encode(self, chunk: Chunk, engine: Callable[[], AuditedEngine]) -> EncodedRecords:
        """`engine` loads on its first call. Give it one text for each record, so that errors name the
        right one: an empty text stands in for an empty or bad record."""
