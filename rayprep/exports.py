"""The formats that `export` writes, and the base class for your own. Give an instance as `to`.

`Parquet()`, `Datatrove()`, `Megatron()`, `Llmc()` and `Olmo()` are built in, and their fields are their
options. A subclass of `Export` adds a format.
"""

import hashlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, NamedTuple

if TYPE_CHECKING:  # The command line imports this module, and must start without NumPy.
    from numpy.typing import NDArray

__all__ = ["Datatrove", "Document", "Export", "Llmc", "Megatron", "Olmo", "Parquet"]


class Document(NamedTuple):
    """A document that has tokens. Its arrays are read-only.

    Attributes:
        ids: Its ids, as uint16 if the vocabulary fits in that, and otherwise as int32.
        mask: 1 for each token that the loss applies to, as uint8. In plain text, that is all.
        columns: The values of its kept columns, by name.
    """

    ids: "NDArray[Any]"
    mask: "NDArray[Any]"
    columns: dict[str, Any]


class Export:
    """The base class of a format. A subclass sets `suffixes`, and has a method `write`.

    rayprep cuts the corpus into shards of about equal size, runs them on threads or on Ray, and resumes.
    An instance's fields are its settings, so they must fit in JSON and hold whatever changes the output.
    Every shard is written again if the file that defines the class has changed, or if it has no file.

    Attributes:
        suffixes: The endings of the names of a shard's files, such as `(".jsonl",)`.
        shard_tokens: The most tokens in a shard. Only a single document can exceed it.

    Example:
        >>> class Lines(rayprep.exports.Export):
        ...     suffixes = (".txt",)
        ...
        ...     def write(self, documents, files):
        ...         for document in documents:
        ...             files[".txt"].write(f"{document.ids.tolist()}\\n".encode())
        >>> rayprep.export("tokens", "lines", to=Lines())["num_shards"]
        1
    """

    suffixes: Sequence[str] = ()
    shard_tokens: int = 100_000_000
    _source_digest: ClassVar[str | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        """Read the source at once, since by the time of a call the files may no longer be what runs."""
        super().__init_subclass__(**options)
        try:
            files = [Path(inspect.getfile(base)) for base in cls.__mro__ if base not in Export.__mro__]
            cls._source_digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
        except (OSError, TypeError):
            cls._source_digest = None

    def write(self, documents: Iterator[Document], files: Mapping[str, BinaryIO]) -> None:
        """Write one shard. Its files appear only once this has returned. Several threads may call it at once.

        Args:
            documents: The shard's documents, in order. Read all of them.
            files: A binary file for each suffix. It cannot seek, since it may be an upload.
        """
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Parquet(Export):
    """Parquet for `datasets` and TRL, with a file for each shard of the corpus and a row for each record."""


@dataclass(frozen=True, kw_only=True)
class Datatrove(Export):
    """datatrove's tokenized files, which nanotron trains on.

    Attributes:
        shard_tokens: The most tokens in a file.
        tokenizer_name: The name or path from which nanotron will load the tokenizer. The default is its name
            on the hub, or else the path of a copy in the output.
    """

    shard_tokens: int = 100_000_000
    tokenizer_name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Megatron(Export):
    """Megatron-LM's files, evened out to at most `shard_tokens` each so that they stay inside its limits."""

    shard_tokens: int = 1_000_000_000


@dataclass(frozen=True, kw_only=True)
class Llmc(Export):
    """The files of llm.c and modded-nanogpt, of at most `shard_tokens` each."""

    shard_tokens: int = 100_000_000


@dataclass(frozen=True, kw_only=True)
class Olmo(Export):
    """OLMo-core's files, of at most `shard_tokens` each, with their loss masks."""

    shard_tokens: int = 1_000_000_000
