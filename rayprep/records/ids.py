"""Records that already hold ids, and perhaps a loss mask and an attention mask."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayprep.documents import Documents, Kind
from rayprep.records.encoder import EncodedRecords
from rayprep.records.id_lists import flattened, good_records, holder
from rayprep.records.id_masks import IGNORED, MaskFields
from rayprep.records.unused import beside, unused_warnings
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine, DocumentError

# transformers and TRL use these names.
IDS_FIELD = "input_ids"
PADDING_FIELD = "attention_mask"
PACKED_FIELD = "seq_lengths"

PACKED = (
    f"A record is packed already, as {PACKED_FIELD} shows. It is stored as one document, so its sequences "
    "will attend to each other. Use the data from before packing."
)


@dataclass(frozen=True)
class IdsEncoder:
    """Every record is checked for a mask and for padding, so neither can be lost unnoticed."""

    field: str
    vocab_size: int
    masks: MaskFields
    expected_end: int | None = None
    """The id that each document should end with, if it is worth a warning that one does not."""
    unused: tuple[str, ...] = ()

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
        for name in PADDING_FIELD, *beside(self.field, PADDING_FIELD):
            _refuse_padding(flattened(chunk, name, "iubf", bad).only(good_records(chunk, bad)))
        ids = ids.only(good_records(chunk, bad))
        _refuse_labels(ids)
        ids, warnings = self.masks.apply(chunk, ids, bad)
        ids = ids.only(good_records(chunk, bad))
        self._refuse_foreign_ids(ids)
        warnings |= unused_warnings(chunk, self.unused)
        if self.expected_end is not None:
            warnings |= _unended(ids, self.expected_end)
        is_packed = (flattened(chunk, PACKED_FIELD, "iu", {}).lengths > 1) & (ids.lengths > 0)
        if is_packed.any():
            warnings[PACKED] = np.flatnonzero(is_packed).tolist()
        return EncodedRecords(ids, bad, 0, warnings=warnings)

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


def _refuse_padding(attended: Documents) -> None:
    if not attended.ids.all():
        cause = f"{PADDING_FIELD} shows padding, which would be trained on; tokenize without padding"
        raise DocumentError(holder(attended, attended.ids == 0), cause)


def _refuse_labels(documents: Documents) -> None:
    if documents.ids.min(initial=0) == IGNORED:
        cause = f'these are labels, since they hold {IGNORED}; name the ids, as in `ids_field="{IDS_FIELD}"`'
        raise DocumentError(holder(documents, documents.ids == IGNORED), cause)
