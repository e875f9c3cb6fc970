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

MAX_SEQ_LEN = 1 << 24
MAX_BATCH_TOKENS = 1 << 27  # A batch takes about 32 bytes for each token.
MAX_WORLD_SIZE = 1 << 20


def check_batch(batch_size: int, seq_len: int, world_size: int) -> None:
    """Refuse sizes that would fill the memory with padding, however small the input is."""
    require(
        batch_size * seq_len <= MAX_BATCH_TOKENS,
        f"a batch holds at most {MAX_BATCH_TOKENS:,} tokens, not {batch_size:,} rows of {seq_len:,}; "
        "`batch_size` is the number of rows for one rank",
    )
    require(
        world_size <= MAX_WORLD_SIZE, f"`world_size` must be at most {MAX_WORLD_SIZE:,}, not {world_size:,}"
    )


@dataclass(frozen=True, kw_only=True)
class PackingOptions(Options):
    seq_len: int
    strategy: Strategy | None = None
    long_documents: LongDocuments | None = None
    drop_unlabeled: bool | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "seq_len", whole_number("seq_len", self.seq_len, minimum=1))
        require(
            self.seq_len <= MAX_SEQ_LEN,
            f"`seq_len`, the tokens in one row, must be at most {MAX_SEQ_LEN:,}, not {self.seq_len:,}",
        )
        require(
            self.strategy != "concat" or self.long_documents in (None, "split"),
            f'concat keeps every token; to {self.long_documents} long documents, pass `strategy="best-fit"`',
        )

    @property
    def settings(self) -> dict[str, Any]:
        """An option that is not on is left out, so that older states and folders resume."""
        return {name: value for name, value in vars(self).items() if value}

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
            drop_unlabeled=None if self.drop_unlabeled is None else bool(self.drop_unlabeled),
        )


@dataclass(frozen=True, kw_only=True)
class BatchFormat(Options):
    return_tensors: Tensors = "np"
    reset_positions: bool = True
    segment_ids: bool = False
    flatten: bool = False

    def __post_init__(self) -> None:
        require_flag("reset_positions", self.reset_positions)
