"""The documents and tokens for each value of a field, as `count(by=...)` gives them."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from rayprep.errors import require
from rayprep.records.plain import is_null, plain_values
from rayprep.records.processor import TokenizedChunk

# These bound the memory of each worker and of the driver.
MAX_VALUES = 100_000
MAX_VALUE_BYTES = 1000

_ENCODER = msgspec.json.Encoder(enc_hook=str, order="sorted")


@dataclass
class Breakdown:
    by: str
    _rows: dict[bytes, list[int]] = field(default_factory=dict)
    """For each value as JSON: the documents, those of them that have tokens, and the tokens."""

    def add_chunk(self, chunk: TokenizedChunk) -> None:
        values, lengths = plain_values(chunk.records, self.by), chunk.documents.lengths.tolist()
        for value, length in zip(values, lengths, strict=True):
            self._add(_key(value), 1, length > 0, length)

    def add(self, other: "Breakdown") -> None:
        for key, row in other._rows.items():
            self._add(key, *row)

    def summary(self) -> dict[str, Any]:
        names = "num_documents", "num_tokenized", "num_tokens"
        values = [
            {"value": msgspec.json.decode(key), **dict(zip(names, row, strict=True))}
            for key, row in sorted(self._rows.items(), key=lambda item: (-item[1][2], item[0]))
        ]
        return {"field": self.by, "values": values}

    def _add(self, key: bytes, num_documents: int, num_tokenized: int, num_tokens: int) -> None:
        if (row := self._rows.get(key)) is None:
            require(
                len(self._rows) < MAX_VALUES and len(key) <= MAX_VALUE_BYTES,
                f"`by` takes a field with at most {MAX_VALUES:,} values of up to {MAX_VALUE_BYTES:,} bytes, "
                f'and "{self.by}" has {"longer ones" if len(key) > MAX_VALUE_BYTES else "more"}; '
                "choose one such as a language or a source",
            )
            row = self._rows[key] = [0, 0, 0]
        row[0] += num_documents
        row[1] += num_tokenized
        row[2] += num_tokens


def _key(value: Any) -> bytes:
    """Spell a value as JSON. That tells true from 1, as a dict's keys would not, and suits lists too."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _ENCODER.encode(None if is_null(value) else value)
