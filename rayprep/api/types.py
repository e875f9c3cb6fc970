"""What the public functions take as inputs and as a tokenizer, without importing those libraries."""

from collections.abc import Iterable
from typing import Any, Protocol

from rayprep.options import PathLike


class RayDataset(Protocol):
    """A `ray.data.Dataset`."""

    def materialize(self) -> Any: ...


class TokenizerObject(Protocol):
    """A tokenizer of the transformers or the tokenizers library."""

    def get_vocab(self) -> dict[str, int]: ...


InputsLike = PathLike | Iterable[Any] | RayDataset
TokenizerLike = PathLike | TokenizerObject
