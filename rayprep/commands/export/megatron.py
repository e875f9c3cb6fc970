"""This export evens out a corpus's shards, so that they stay inside Megatron's limits."""

from rayprep.commands.export.export import EvenExport, OutputShard, documents_with_tokens
from rayprep.corpus.manifest import BIN, IDX, KEPT
from rayprep.corpus.megatron import MAX_FILES, masks_refusal
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import Layout, ShardDrafts, ShardWriter
from rayprep.documents import Tally
from rayprep.errors import require

SHARD_TOKENS = 1_000_000_000


class MegatronExport(EvenExport):
    suffixes = (BIN, IDX, KEPT)
    trainer = "Megatron"
    most_files = MAX_FILES

    def __init__(self, corpus: StoredCorpus, shard_tokens: int = SHARD_TOKENS) -> None:
        require(not corpus.manifest.has_masks, masks_refusal(self.trainer))
        self.settings = {"to": "megatron", "shard_tokens": shard_tokens}
        super().__init__(corpus, shard_tokens)

    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        writer, tally = ShardWriter(drafts, Layout(self.corpus.files.dtype)), Tally()
        for documents in documents_with_tokens(self.scanner, output.span, drafts):
            writer.write(documents)
            tally += Tally(num_documents=len(documents), num_tokens=len(documents.ids))
        writer.finish()
        return tally
