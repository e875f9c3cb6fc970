"""The worker that joins the parts of a split shard into the files that one pass would have written."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from rayprep.corpus.counts import SparseCounts
from rayprep.corpus.folder import Receipt, receipt_path
from rayprep.corpus.index import read_lengths
from rayprep.corpus.manifest import BIN, IDX, MASK, SKIPPED, ShardEntry
from rayprep.documents import Tally
from rayprep.errors import RayprepError
from rayprep.records.processor import SkippedRecord
from rayprep.sources.shard import InputShard
from rayprep.storage import DamagedFileError
from rayprep.work.runner import Report
from rayprep.work.storing import SPOOLED, Destination, Layout, ShardStore, open_store


@dataclass(frozen=True)
class JoinTask:
    name: str
    size: int | None
    revision: str | None
    parts: list[str]

    @classmethod
    def of(cls, shard: InputShard, parts: list[str]) -> "JoinTask":
        return cls(shard.name, shard.size, shard.revision, parts)


@dataclass(frozen=True)
class JoinWorker:
    destination: Destination
    layout: Layout
    vocab_size: int

    def needs(self, task: JoinTask) -> list[str]:
        return [self.destination.marker]

    def __call__(self, task: JoinTask, report: Report) -> ShardEntry:
        folder = self.destination.folder
        per_id, tally, num_lines = np.zeros(self.vocab_size, np.int64), Tally(), 0
        with open_store(self.destination, task.name, self.layout, task.name) as store:
            for name in task.parts:
                try:
                    part = folder.read_receipt(name)
                    if part is None:
                        raise DamagedFileError(name)
                    self._append(part, store, tally.num_documents, num_lines)
                except (DamagedFileError, FileNotFoundError):
                    (folder.root / receipt_path(name)).delete()
                    raise RayprepError(f"a part of {task.name} is damaged; run again to redo it") from None
                part.counts.add_to(per_id)
                tally, num_lines = tally + part.tally, num_lines + part.num_lines
            receipt = Receipt(
                name=task.name,
                revision=task.revision,
                settings_digest=self.destination.settings_digest,
                files=store.publish(),
                tally=tally,
                counts=SparseCounts.of(per_id),
                num_lines=num_lines,
            )
        folder.write_receipt(receipt)
        return receipt.entry

    def _append(self, part: Receipt, store: ShardStore, num_documents: int, num_lines: int) -> None:
        def buffers(suffix: str) -> Iterator[bytes]:
            return part.files[suffix].checked(self.destination.folder.root / (part.name + suffix))

        for suffix in {BIN, MASK} & part.files.keys():
            for buffer in buffers(suffix):
                store.drafts[suffix].write(buffer)
        store.tokens.add_lengths(read_lengths(b"".join(buffers(IDX))))
        if SKIPPED in part.files:
            skipped = msgspec.json.Decoder(SkippedRecord).decode_lines(b"".join(buffers(SKIPPED)))
            store.list_skipped([record.after(num_documents, num_lines) for record in skipped])
        if store.kept:
            store.kept.append(b"".join(buffers(SPOOLED)))
