"""datatrove's tokenized files, which nanotron trains on: the ids, an index and metadata."""

from rayprep.corpus.manifest import KEPT
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally
from rayprep.errors import require
from rayprep.exports.export import Export, OutputShard
from rayprep.exports.pretraining import documents_with_tokens, masks_refusal
from rayprep.terminal import printable, quantity

TOKENS, INDEX, METADATA = ".ds", ".ds.index", ".ds.metadata"


class DatatroveExport(Export):
    """Empty documents are left out, since datatrove works out wrong positions after one."""

    suffixes = (TOKENS, INDEX, METADATA, KEPT)

    def __init__(self, corpus: StoredCorpus) -> None:
        require(not corpus.manifest.has_masks, masks_refusal("datatrove's dataset"))
        tokenizer = corpus.manifest.tokenizer
        name = printable(tokenizer.name, keep="").replace("|", "_")  # Readers split on lines and on |.
        self.settings = {"to": "datatrove", "tokenizer": name}
        self._heading = f"{name}|{tokenizer.dtype.itemsize}"
        super().__init__(corpus)

    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        tokens, ends, tally = drafts[TOKENS], drafts[INDEX], Tally()
        for documents in documents_with_tokens(self.scanner, output.span, drafts):
            tokens.write(documents.ids)  # datatrove reads uint32, which is the same bytes for an id.
            ends.write((tally.num_tokens + documents.offsets[1:]).astype("<u8"))
            tally += Tally(num_documents=len(documents), num_tokens=len(documents.ids))
        drafts[METADATA].write(
            f"{self._heading}\n{tally.num_tokens}\n{quantity(tally.num_tokens, 'T')}".encode()
        )
        return tally
