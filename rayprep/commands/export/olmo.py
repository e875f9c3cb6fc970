"""OLMo-core's files: a bare array of ids, a table of the documents' bounds, and perhaps a label mask."""

import csv
import gzip
import io
from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from rayprep.commands.export.writer import Calls, EvenWriter, OutputShard, eos_id
from rayprep.corpus.manifest import KEPT, MASK
from rayprep.corpus.stored import CHUNK_DOCUMENTS, StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally, offsets_of
from rayprep.exports import Olmo
from rayprep.storage import Location, digest
from rayprep.terminal import printable

TOKENS, BOUNDS = ".npy", ".csv.gz"


class OlmoWriter(EvenWriter):
    """A mask's name does not end in `.npy`, so that a glob for the ids cannot match it."""

    suffixes = (TOKENS, BOUNDS, MASK, KEPT)
    trainer = "OLMo-core"
    takes_masks = True
    most_tokens = 2**32 - 1  # It keeps the documents' bounds as uint32.

    def __init__(self, export: Olmo, corpus: StoredCorpus, root: Location, ignore: Sequence[str]) -> None:
        super().__init__(export, corpus, root, ignore)
        # The file does not say its type. OLMo-core assumes the smallest that holds the vocabulary.
        self._dtype = np.min_scalar_type(corpus.manifest.tokenizer.vocab_size - 1).newbyteorder("<")
        self.variant = (self._dtype.name,)

    def read_with(self) -> Calls:
        info, eos = self.corpus.manifest.tokenizer, eos_id(self.corpus)
        tokenizer = {
            "vocab_size": info.vocab_size,
            "eos_token_id": info.pad_id if eos is None else eos,
            "pad_token_id": info.pad_id,
            "bos_token_id": None,  # With one, a document would end only where a BOS follows the EOS.
        }
        dataset: dict[str, Any] = {
            "paths": [f"{self.root}/*{TOKENS}"],
            "expand_glob": True,
            "use_array_if_local": False,  # Otherwise each EOS ends a document, even inside a conversation.
            "generate_doc_lengths": True,
        }
        if self.corpus.manifest.has_masks:
            dataset["label_mask_paths"] = [f"{self.root}/*{MASK}"]
        else:
            dataset["long_doc_strategy"] = "fragment"  # By default, what does not fit in a row is lost.
        return {"TokenizerConfig": tokenizer, "NumpyPackedFSLDatasetConfig": dataset}

    def warnings(self) -> list[str]:
        """No file can tell OLMo-core that it has masks, or that its documents do not end at each EOS."""
        has_masks = self.corpus.manifest.has_masks
        if self.corpus.manifest.tokenizer.suffix and not has_masks:
            return []
        return [
            "OLMo-core needs the settings in the summary. Without use_array_if_local=False, it ends a "
            "document at each EOS." + " Without label_mask_paths, it trains on the prompts too." * has_masks
        ]

    def output_shard(self, name: str, span: range) -> OutputShard:
        """The table names each document's place, which can change while its tokens do not."""
        output = super().output_shard(name, span)
        names = [shard.name for shard, _ in self.scanner.overlaps(span)]
        return replace(output, revision=digest([output.revision, span.start, names]))

    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        tally = Tally()
        for documents in self.documents(output.span, drafts):
            drafts[TOKENS].write(documents.ids.astype(self._dtype, copy=False))
            if documents.mask is not None:
                drafts[MASK].write(documents.mask)
            tally += Tally.of(documents)
        # Without a time and a name in its header, the same table always gives the same bytes.
        draft: Any = drafts[BOUNDS]
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=draft, mtime=0) as table:
            self._write_bounds(output.span, table)
        return tally

    def _write_bounds(self, span: range, table: Any) -> None:
        """Write each document's start and end, its number in the corpus, its shard, and its number there."""
        num_tokens, first = 0, span.start
        for shard, numbers in self.scanner.overlaps(span):
            lengths = self.scanner.lengths(shard)[numbers.start : numbers.stop]
            source = printable(shard.name, keep="")  # The reader splits on lines.
            for start in range(0, len(lengths), CHUNK_DOCUMENTS):
                found = start + np.flatnonzero(lengths[start : start + CHUNK_DOCUMENTS])
                offsets = (num_tokens + offsets_of(lengths[found])).tolist()
                places = (first + found).tolist(), repeat(source), (numbers.start + found).tolist()
                rows, text = zip(offsets, offsets[1:], *places, strict=False), io.StringIO()
                csv.writer(text, lineterminator="\n").writerows(rows)
                table.write(text.getvalue().encode())
                num_tokens = offsets[-1]
            first += len(numbers)
