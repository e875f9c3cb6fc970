"""These options say how documents become rows, and how rows become a batch.

A field's name is also the public keyword. The docstrings of `PackedDataset` and `Loader` describe them.
"""

from dataclasses import dataclass
from typing import Any, Literal

from rayprep.errors import require, require_flag, whole_number
from rayprep.options import Options

Strategy = Literal["concat", "best-fit"]
LongDocuments = Literal["split", "truncate", "drop"]
Tensors = Literal["np", "pt"]


@dataclass(frozen=True, kw_only=True)
class PackingOptions(Options):
    seq_len: int
    strategy: Strategy | None = None
    long_documents: LongDocuments | None = None
    drop_unlabeled: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "seq_len", whole_number("seq_len", self.seq_len, minimum=1))
        require(
            self.strategy != "concat" or self.long_documents in (None, "split"),
            f'concat keeps every token; to {self.long_documents} long documents, pass `strategy="best-fit"`',
        )

    @property
    def settings(self) -> dict[str, Any]:
        """An option that is off is left out, so that older states and folders resume."""
        return {name: value for name, value in vars(self).items() if value is not False}

    def resolved(self, *, has_masks: bool) -> "PackingOptions":
        """Fill in the defaults. Text keeps every token, and fine-tuning data is never split across rows."""
        if not has_masks:
            return PackingOptions(
                seq_len=self.seq_len,
                strategy=self.strategy or "concat",
                long_documents=self.long_documents or "split",
            )
        require(
            self.strategy != "concat",
            'concat would split the conversations of fine-tuning data; pass `strategy="best-fit"`',
        )
        require(
            self.long_documents != "split",
            "the conversations of fine-tuning data are never split; "
            'pass `long_documents="truncate"` or `long_documents="drop"`',
        )
        return PackingOptions(
            seq_len=self.seq_len,
            strategy="best-fit",
            long_documents=self.long_documents or "truncate",
            drop_unlabeled=bool(self.drop_unlabeled),
        )


@dataclass(frozen=True, kw_only=True)
class BatchFormat(Options):
    return_tensors: Tensors = "np"
    reset_positions: bool = True
    segment_ids: bool = False
    flatten: bool = False

    def __post_init__(self) -> None:
        require_flag("reset_positions", self.reset_positions)
