"""`PackingStats` accounts for every token that was packed."""

from typing import Self

import msgspec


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

    @classmethod
    def of_concat(cls, num_tokens: int, seq_len: int) -> Self:
        padding = -num_tokens % seq_len
        return cls(num_rows=(num_tokens + padding) // seq_len, kept_tokens=num_tokens, padding_tokens=padding)

    def __add__(self, other: "PackingStats") -> Self:
        return type(self)(
            **{name: getattr(self, name) + getattr(other, name) for name in self.__struct_fields__}
        )
