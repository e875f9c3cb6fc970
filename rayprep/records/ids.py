"""Records that already hold ids, and perhaps a loss mask and an attention mask."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import numpy as np

from rayprep.documents import Documents, Kind
from rayprep.records.encoder import EncodedRecords
from rayprep.records.id_columns import may_be_mask, refuse_padding_and_packing, refuse_unread_mask
from rayprep.records.id_lists import flattened, good_records, holder
from rayprep.records.id_masks import IGNORED, MaskFields
from rayprep.records.text import with_one_bos
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine, DocumentError

IDS_FIELD = "input_ids"  # transformers and TRL use this name.


@dataclass(frozen=True)
class IdsEncoder:
    """Every record is checked for a mask, padding and packing, so that none of them can be lost unnoticed."""

    field: str
    vocab_size: int
    masks: MaskFields
    expected_end: int | None = None
    """The id that each document should end with, if it is worth a warning that one does not."""
    others: tuple[str, ...] = ()
    """The fields that may show padding, packing or another mask."""
    prefix: tuple[int, ...] = ()
    """The ids that the tokenizer puts before a text."""

    @property
    def kind(self) -> Kind:
        return Kind.CHAT if self.masks.names else Kind.TEXT

    @property
    def settings(self) -> dict[str, Any]:
        names = ",".join(self.masks.names)
        return {"ids_field": self.field} | ({"mask_field": names} if names else {})

    def encode(self, chunk: Chunk, engine: Callable[[], AuditedEngine]) -> EncodedRecords:
        bad = dict(chunk.bad)
        ids = flattened(chunk, self.field, "iu", bad)
        others = list(filter(chunk.has_values, self.others))
        for name in filterfalse(may_be_mask, others):
            refuse_padding_and_packing(chunk, name, ids.only(good_records(chunk, bad)), bad)
        ids = ids.only(good_records(chunk, bad))
        _refuse_labels(ids)
        ids, warnings = self.masks.apply(chunk, ids, bad)
        ids = ids.only(good_records(chunk, bad))
        self._refuse_foreign_ids(ids)
        for name in filter(may_be_mask, others):
            refuse_unread_mask(chunk, name, ids, self.field)
        if self.expected_end is not None:
            warnings |= _unended(ids, self.expected_end)
        return EncodedRecords(with_one_bos(ids, self.prefix), bad, 0, warnings=warnings)

    def _refuse_foreign_ids(self, documents: Documents) -> None:
        ids = documents.ids
        if len(ids) and not 0 <= ids.min() <= ids.max() < self.vocab_size:
            outside = (ids < 0) | (ids >= self.vocab_size)
            raise DocumentError(
                holder(documents, outside),
                f"id {ids[outside][0]} is outside this tokenizer's {self.vocab_size:,} ids; "
                "name the tokenizer that made the data",
            )


def _unended(documents: Documents, eos: int) -> dict[str, list[int]]:
    filled = np.flatnonzero(documents.lengths)
    found = filled[documents.ids[documents.offsets[filled + 1] - 1] != eos].tolist()
    message = (
        f"A document does not end with this tokenizer's EOS (id {eos}), and none is added. "
        "The ids may be another tokenizer's, or were written without Megatron's --append-eod."
    )
    return {message: found} if found else {}


def _refuse_labels(documents: Documents) -> None:
    if documents.ids.min(initial=0) == IGNORED:
        cause = f'these are labels, since they hold {IGNORED}; name the ids, as in `ids_field="{IDS_FIELD}"`'
        raise DocumentError(holder(documents, documents.ids == IGNORED), cause)
