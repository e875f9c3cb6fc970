"""datatrove's tokenized files, which nanotron trains on: the ids, where each document ends, and a label."""

from typing import Any

from rayprep.corpus.manifest import KEPT
from rayprep.corpus.reader import Corpus
from rayprep.corpus.scanner import CorpusScanner
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally
from rayprep.errors import require
from rayprep.exports.export import OutputShard
from rayprep.exports.pretraining import documents_with_tokens, masks_refusal
from rayprep.terminal import printable, quantity

TOKENS, INDEX, METADATA = ".ds", ".ds.index", ".ds.metadata"


class DatatroveExport:
    """Empty documents are left out: after two equal ends in an index, datatrove's positions are wrong."""

    suffixes = (TOKENS, INDEX, METADATA, KEPT)

    def __init__(self, corpus: Corpus) -> None:
        require(not corpus._manifest.has_masks, masks_refusal("datatrove's dataset"))
        tokenizer = corpus._manifest.tokenizer
        name = printable(tokenizer.name, keep="").replace("|", "_")  # readers split on lines, then on |
        self.settings: dict[str, Any] = {"to": "datatrove", "tokenizer": name}
        self._heading = f"{name}|{tokenizer.dtype.itemsize}"
        self._source = CorpusScanner(corpus)

    def pieces(self) -> list[OutputShard]:
        return self._source.shard_pieces()

    def write(self, piece: OutputShard, drafts: ShardDrafts) -> Tally:
        tokens, ends, tally = drafts[TOKENS], drafts[INDEX], Tally()
        for documents in documents_with_tokens(self._source, piece.span, drafts):
            tokens.write(documents.ids)  # no id is negative, so an int32 is already the uint32 it reads
            ends.write((tally.num_tokens + documents.offsets[1:]).astype("<u8"))
            tally += Tally(num_documents=len(documents), num_tokens=len(documents.ids))
        drafts[METADATA].write(
            f"{self._heading}\n{tally.num_tokens}\n{quantity(tally.num_tokens, 'T')}".encode()
        )
        return tally
