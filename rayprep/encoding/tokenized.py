"""Records that already hold ids, taken straight from the Arrow buffers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rayprep.encoding.documents import Documents
from rayprep.encoding.encoder import DocumentError, Encoder
from rayprep.encoding.recipe import Encoded
from rayprep.sources.shard import Chunk

IDS_FIELD = "input_ids"


@dataclass(frozen=True)
class IdsRecipe:
    field: str
    vocab_size: int

    kind = "text"
    optional_fields = ()

    @property
    def fields(self) -> tuple[str, ...]:
        return (self.field,)

    @property
    def settings(self) -> dict[str, Any]:
        return {"ids_field": self.field}

    def encode(self, chunk: Chunk, encoder: Callable[[], Encoder]) -> Encoded:
        bad, column = dict(chunk.bad), chunk.columns[self.field]
        lists = column if _holds_lists_of_ids(column) else self._to_arrow(chunk.values(self.field), bad)
        ids = lists.flatten().to_numpy()
        documents = Documents(ids, lists.value_lengths().fill_null(0).to_numpy().astype(np.int64))
        if len(ids) and not 0 <= ids.min() <= ids.max() < self.vocab_size:
            place = int(np.argmax((ids < 0) | (ids >= self.vocab_size)))
            raise DocumentError(
                int(np.searchsorted(documents.offsets, place, side="right")) - 1,
                f"id {ids[place]} is outside this tokenizer's {self.vocab_size:,} ids; "
                "name the tokenizer that made the data",
            )
        return Encoded(documents, bad, 0)

    def _to_arrow(self, values: list[Any], bad: dict[int, str]) -> Any:
        rows = []
        for position, value in enumerate(values):
            try:
                row = np.asarray([] if value is None else value)
            except ValueError:  # nested lists of unequal lengths
                row = np.asarray(None)
            if row.ndim != 1 or (len(row) and row.dtype.kind not in "iu"):
                bad[position] = f'field "{self.field}" is not a list of ids: {repr(value)[:40]}'
                row = np.empty(0)
            rows.append(row.astype(np.int64))
        return pa.array(rows, pa.large_list(pa.int64()))


def _holds_lists_of_ids(column: Any) -> bool:
    return (
        isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)
        and pa.types.is_integer(column.type.value_type)
        and not column.flatten().null_count
    )
