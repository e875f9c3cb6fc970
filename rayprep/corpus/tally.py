"""Where every record went."""

from typing import Self

import msgspec


class Tally(msgspec.Struct, frozen=True, kw_only=True):
    num_documents: int = 0
    """Every record, the empty and the skipped too."""
    num_tokens: int = 0
    num_bytes: int = 0
    """Of the text that was tokenized, in UTF-8."""
    num_empty: int = 0
    num_skipped: int = 0
    num_supervised_tokens: int = 0
    """Fine-tuning data: tokens that the loss applies to."""
    num_unsupervised: int = 0
    """Fine-tuning data: documents that have tokens, but none that the loss applies to."""

    def __add__(self, other: "Tally") -> Self:
        return type(self)(
            **{name: getattr(self, name) + getattr(other, name) for name in self.__struct_fields__}
        )
