"""The facts about a tokenizer that a corpus records."""

from typing import Any

import msgspec
import numpy as np


class TokenizerInfo(msgspec.Struct, frozen=True):
    name: str
    """A hub name, or the last part of a local path."""
    fingerprint: str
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
