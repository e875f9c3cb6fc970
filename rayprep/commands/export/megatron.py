"""Megatron's files. A corpus is already in that format, so only its shards are evened out."""

from rayprep.commands.export.writer import EvenWriter, OutputShard
from rayprep.corpus.index import MAX_FILES
from rayprep.corpus.manifest import BIN, IDX, KEPT
from rayprep.corpus.writer import Layout, ShardDrafts, ShardWriter
from rayprep.documents import Tally


class MegatronWriter(EvenWriter):
    suffixes = (BIN, IDX, KEPT)
    trainer = "Megatron"
    most_files = MAX_FILES

    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        writer, tally = ShardWriter(drafts, Layout(self.corpus.files.dtype)), Tally()
        for documents in self.documents(output.span, drafts):
            writer.write(documents)
            tally += Tally.of(documents)
        writer.finish()
        return tally
