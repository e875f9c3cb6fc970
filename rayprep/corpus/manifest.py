"""`manifest.json`: its presence says that a corpus is finished, and its contents say what is in it."""

from typing import Any

import msgspec

from rayprep.corpus.versioned import Versioned
from rayprep.documents import Tally, TokenizerInfo
from rayprep.storage import Checksum

MANIFEST = "manifest.json"
COUNTS = "counts.npy"
TOKENIZER = "tokenizer"

BIN, IDX, MASK, KEPT, SKIPPED = ".bin", ".idx", ".mask", ".parquet", ".skipped.jsonl"


class ShardEntry(msgspec.Struct, frozen=True):
    name: str
    tally: Tally
    files: dict[str, Checksum]
    """By suffix."""

    @property
    def num_documents(self) -> int:
        return self.tally.num_documents

    @property
    def num_tokens(self) -> int:
        return self.tally.num_tokens


class Manifest(Versioned, frozen=True, kw_only=True):
    """It holds no time, no absolute path and nothing about the run, so equal corpora have equal ones."""

    kind: str
    """What a document is: "text", "chat" or "completion". The last two have masks."""
    dtype: str
    tokenizer: TokenizerInfo
    settings: dict[str, Any]
    total: Tally
    files: dict[str, Checksum]
    """The counts and the tokenizer's files, by relative path."""
    shards: list[ShardEntry]

    def __post_init__(self) -> None:
        """While it is decoded, msgspec reports a ValueError as it does broken JSON."""
        needed = {BIN, IDX, MASK} if self.has_masks else {BIN, IDX}
        if COUNTS not in self.files or any(needed - shard.files.keys() for shard in self.shards):
            raise ValueError("it leaves out a file")
        for name in [*self.files, *(shard.name + suffix for shard in self.shards for suffix in shard.files)]:
            if ".." in name.split("/"):
                raise ValueError(f"it names a file outside its folder: {name}")
        if self.dtype != self.tokenizer.dtype.name:
            raise ValueError("its dtype does not fit its vocabulary")
        if sum((shard.tally for shard in self.shards), Tally()) != self.total:
            raise ValueError("its totals are not the sum of its shards")

    @property
    def has_masks(self) -> bool:
        return self.kind != "text"
