"""`PackingStats` accounts for every token that was packed."""

from typing import Self

import msgspec

FIRSTS = ("first_losing_document", "first_unlabeled_document")


class PackingStats(msgspec.Struct, frozen=True, kw_only=True):
    """These counts say what packing did with the tokens.

    The kept, truncated, dropped and earlier tokens add up to the input. The kept and padding tokens fill
    the rows.
    """

    num_rows: int = 0
    kept_tokens: int = 0
    padding_tokens: int = 0
    truncated_tokens: int = 0
    dropped_tokens: int = 0
    truncated_documents: int = 0
    dropped_documents: int = 0
    earlier_tokens: int = 0
    """The tokens that `start_token` leaves to an earlier phase of training."""
    truncated_supervised_tokens: int = 0
    """In fine-tuning data, those of the truncated tokens that the loss would have applied to."""
    dropped_supervised_tokens: int = 0
    unlabeled_documents: int = 0
    """Those of the dropped documents that were left out for having no label in their row."""
    unlabeled_rows: int = 0
    """In fine-tuning data, the rows in which no document has a label."""
    first_losing_document: int | None = None
    """The number of the first document that loses a supervised token."""
    first_unlabeled_document: int | None = None
    """The number of the first document in a row without a label."""

    @classmethod
    def of_concat(cls, num_tokens: int, seq_len: int) -> Self:
        padding = -num_tokens % seq_len
        return cls(num_rows=(num_tokens + padding) // seq_len, kept_tokens=num_tokens, padding_tokens=padding)

    def __add__(self, other: "PackingStats") -> Self:
        """Add the stats of later documents."""
        mine, theirs = msgspec.structs.asdict(self), msgspec.structs.asdict(other)
        firsts = {name: theirs[name] if mine[name] is None else mine[name] for name in FIRSTS}
        return type(self)(**{name: mine[name] + theirs[name] for name in mine.keys() - FIRSTS}, **firsts)
