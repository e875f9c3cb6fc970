"""What every kind of record has in common: how a chunk of records becomes documents."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from rayprep.documents import Documents, Kind
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine

BUILT_PROMPT = "text_template"  # This stands in for the field of a prompt that the template builds.

# The reasons for which an encoder drops a record.
EMPTY_PROMPT = "empty_prompt"
EMPTY_REPLY = "empty_reply"
NO_REPLY = "no_supervised_reply"


@dataclass(frozen=True)
class EncodedRecords:
    """A chunk's documents, one for each record. The other fields refer to records by their position."""

    documents: Documents
    bad: dict[int, str]
    """Why each bad record cannot be used, whether the reader or the encoder found it. They have no tokens."""
    num_bytes: int
    dropped: dict[int, str] = field(default_factory=dict)
    """The reason for each record that is left out on purpose. The caller empties their documents."""
    warnings: dict[str, list[int]] = field(default_factory=dict)
    """For each warning, the records that are kept but look wrong."""
    texts: Sequence[str] = ()
    """The text of each record, if there was text. The caller takes the dropped ones out of `num_bytes`."""


class RecordEncoder(Protocol):
    """An encoder is a frozen value that can be pickled."""

    @property
    def kind(self) -> Kind: ...

    @property
    def settings(self) -> dict[str, Any]:
        """The options that change its output, by name, as short JSON values."""

    def encode(self, chunk: Chunk, engine: Callable[[], AuditedEngine]) -> EncodedRecords:
        """Encode a chunk. `engine` is loaded when it is first called.

        Give the engine one text for each record, so that its errors name the right one. An empty text
        stands in for an empty or bad record.
        """
