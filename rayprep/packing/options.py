"""How documents become rows, and how rows become a batch. Field names are the public keyword names."""

from dataclasses import dataclass
from typing import Literal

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
    """What becomes of a document of more than `seq_len` tokens."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "seq_len", whole_number("seq_len", self.seq_len, minimum=1))
        require(
            self.strategy != "concat" or self.long_documents in (None, "split"),
            f'concat keeps every token; to {self.long_documents} long documents, pass `strategy="best-fit"`',
        )

    def resolved(self, *, has_masks: bool) -> "PackingOptions":
        """With the defaults filled in: text loses no token, and a conversation is never split."""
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
            "the conversations of fine-tuning data are never split; truncate or drop the long ones",
        )
        return PackingOptions(
            seq_len=self.seq_len, strategy="best-fit", long_documents=self.long_documents or "truncate"
        )


@dataclass(frozen=True, kw_only=True)
class BatchFormat(Options):
    return_tensors: Tensors = "np"
    reset_positions: bool = True
    """Whether positions restart at each document, or only at each row."""
    segment_ids: bool = False
    """Adds a field that numbers the documents of a row from 1, with 0 on padding."""
    flatten: bool = False
    """Joins the rows into one, and adds FlashAttention's `cu_seq_lens_*` and `max_length_*`."""

    def __post_init__(self) -> None:
        require_flag("reset_positions", self.reset_positions)
