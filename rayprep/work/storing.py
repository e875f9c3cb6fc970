"""Writing a tokenized shard: its tokens, kept columns and list of skipped records, then its receipt."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from rayprep.corpus.folder import PARTS, OutputFolder
from rayprep.corpus.kept_writer import KeptSpool, KeptWriter
from rayprep.corpus.manifest import BIN, IDX, KEPT, MASK, SKIPPED
from rayprep.corpus.writer import ShardDrafts, TokenWriter
from rayprep.records.processor import ChunkProcessor, SkippedRecord
from rayprep.storage import Checksum

SPOOLED = ".arrows"  # a part's kept columns


@dataclass(frozen=True)
class Destination:
    """A folder that this run has claimed."""

    folder: OutputFolder
    settings_digest: str
    marker: str
    """A file made for this run. A node that cannot see it has some other folder under the same path."""


@dataclass(frozen=True)
class Layout:
    """Which files a shard has."""

    dtype: np.dtype[Any]
    masks: bool
    keep: tuple[str, ...]

    @property
    def suffixes(self) -> list[str]:
        """A file with any other is not rayprep's to delete."""
        return [BIN, IDX, SKIPPED, *[MASK] * self.masks, *[KEPT] * bool(self.keep)]

    @classmethod
    def of(cls, processor: ChunkProcessor) -> "Layout":
        return cls(processor.spec.info.dtype, processor.encoder.kind != "text", processor.keep)


class ShardStore:
    def __init__(self, drafts: ShardDrafts, layout: Layout, label: str, *, is_part: bool) -> None:
        self.drafts = drafts
        self.tokens = TokenWriter(drafts, layout.dtype, masks=layout.masks)
        kind, suffix = (KeptSpool, SPOOLED) if is_part else (KeptWriter, KEPT)
        self.kept = kind(drafts[suffix], layout.keep, label) if layout.keep else None

    def list_skipped(self, skipped: list[SkippedRecord]) -> None:
        if skipped:
            self.drafts[SKIPPED].write(msgspec.json.Encoder().encode_lines(skipped))

    def publish(self) -> dict[str, Checksum]:
        self.tokens.finish()
        if isinstance(self.kept, KeptWriter):
            self.kept.finish()
        return self.drafts.publish()


@contextmanager
def open_store(destination: Destination, name: str, layout: Layout, label: str) -> Iterator[ShardStore]:
    with ShardDrafts(destination.folder, name) as drafts:
        yield ShardStore(drafts, layout, label, is_part=name.startswith(f"{PARTS}/"))
