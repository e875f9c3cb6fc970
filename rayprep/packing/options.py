"""These options say how documents become rows, and how rows become a batch."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from rayprep.declarations import Help, Options, Without
from rayprep.errors import require, require_flag, whole_number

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
    """The order of these fields is in the digest of saved loader states."""

    title = "Packing"

    seq_len: Annotated[int, Help("The number of tokens in a row.", "N")]
    strategy: Annotated[
        Strategy | None,
        Help(
            '"concat" joins all documents and cuts them into rows, and is the default for text. '
            '"best-fit" cuts no document that fits in a row, and is the default for fine-tuning data.'
        ),
    ] = None
    long_documents: Annotated[
        LongDocuments | None,
        Help(
            "What best-fit does with a document that is longer than a row. By default, text is split "
            "and fine-tuning data is truncated."
        ),
    ] = None
    drop_unlabeled: Annotated[
        bool | None,
        Help(
            "Drop each document of fine-tuning data that would have no label in its row. By default, "
            "they are dropped only if a whole row would otherwise have no label."
        ),
    ] = None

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
    title = "Batches"

    return_tensors: Annotated[
        Tensors,
        Help('"np" gives NumPy arrays, and "pt" gives torch tensors for `model(**batch)`.', is_flag=False),
    ] = "np"
    reset_positions: Annotated[
        bool, Help("Start the positions again at each document, instead of only at each row.")
    ] = True
    segment_ids: Annotated[
        bool, Help("Add a field that numbers a row's documents from 1, with 0 on padding.")
    ] = False
    flatten: Annotated[
        bool,
        Help(
            "Join each batch into one row, and add the `cu_seq_lens` that FlashAttention takes.",
            is_flag=False,
        ),
    ] = False

    def __post_init__(self) -> None:
        require_flag("reset_positions", self.reset_positions)


RowFormat = Annotated[BatchFormat, Without(("return_tensors", "flatten"))]
