"""The value types that every layer shares: tokenized documents, and the facts about them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.integer[Any]]


class Kind(StrEnum):
    """What the documents of a corpus are."""

    TEXT = "text"
    CHAT = "chat"
    COMPLETION = "completion"

    @property
    def has_masks(self) -> bool:
        return self in (Kind.CHAT, Kind.COMPLETION)


@dataclass(frozen=True)
class Documents:
    """`[1, 2, 3], [], [4]` is `ids=[1, 2, 3, 4], lengths=[3, 0, 1]`."""

    ids: Ids
    lengths: NDArray[np.int64]
    mask: NDArray[np.uint8] | None = None
    """For fine-tuning data: 1 for each token that the loss applies to."""

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def offsets(self) -> NDArray[np.int64]:
        """Document i is `ids[offsets[i]:offsets[i + 1]]`."""
        return offsets_of(self.lengths)


def offsets_of(lengths: Ids) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def concatenate(parts: list[Documents]) -> Documents:
    masks = [part.mask for part in parts if part.mask is not None]
    return Documents(
        np.concatenate([part.ids for part in parts]),
        np.concatenate([part.lengths for part in parts]),
        np.concatenate(masks) if masks else None,
    )


class TokenizerInfo(msgspec.Struct, frozen=True):
    name: str
    """A hub name, or the last part of a local path."""
    vocabulary_digest: str = msgspec.field(name="fingerprint")
    """Of the vocabulary: where two are equal, each id stands for the same token."""
    vocab_size: int
    """The largest id plus one, added tokens included."""
    prefix: tuple[int, ...]
    """The ids before each text, such as BOS."""
    suffix: tuple[int, ...]
    """The ids after each text, such as EOS."""
    eos_token: str | None
    """The token that ends each document, if any."""
    pad_id: int
    """What pads a batch: the pad token, else the EOS, else 0."""
    special_tokens: dict[str, int]
    """The special tokens that a text can only produce by spelling them."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """Megatron has no uint32."""
        return np.dtype("<u2" if self.vocab_size <= 1 << 16 else "<i4")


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
