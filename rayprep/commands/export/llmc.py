"""The files of llm.c and modded-nanogpt: a header, and then documents that each begin with a delimiter."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayprep.commands.export.writer import EvenWriter, OutputShard, eos_id
from rayprep.corpus.manifest import BIN, KEPT
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Documents, Ids, Tally
from rayprep.exports import Llmc
from rayprep.storage import Location
from rayprep.terminal import plural

HEADER_WORDS = 256
MAGIC_AND_VERSION = {2: (20240520, 1), 4: (20240801, 7)}  # The key is the bytes of an id.
USUAL_STEP_TOKENS = 8 * 64 * 1024  # Eight GPUs each take 64 rows of 1,024 tokens.
NO_ID = -1


class _Delimiters(NamedTuple):
    """Makes each document begin with a delimiter. One that has the BOS already does."""

    bos: int
    eos: int
    may_add: bool
    """Whether documents may lack an EOS that could be moved, so that one must be added."""

    @classmethod
    def of(cls, corpus: StoredCorpus) -> "_Delimiters":
        info, eos = corpus.manifest.tokenizer, eos_id(corpus)
        bos = info.prefix[0] if info.prefix else NO_ID
        return cls(bos, NO_ID if eos is None else eos, may_add=eos is not None and not info.suffix)

    def in_front(self, documents: Documents) -> Ids:
        """Return the ids of documents that all have tokens: [a, b, EOS] and [a, b] both give [EOS, a, b]."""
        ids, offsets = documents.ids, documents.offsets
        first, last = ids[offsets[:-1]], ids[offsets[1:] - 1]
        moves: NDArray[np.bool_] = (first != self.bos) & (last == self.eos)
        gains = moves | (self.may_add & (first != self.bos) & (first != self.eos))
        if not gains.any():
            return ids
        starts = offsets[:-1] - (moves.cumsum() - moves)
        return np.insert(np.delete(ids, offsets[1:][moves] - 1), starts[gains], self.eos)


class LlmcWriter(EvenWriter):
    suffixes = (BIN, KEPT)
    trainer = "llm.c"
    most_tokens = 2**31 - 1  # The header counts them in an int32.

    def __init__(self, export: Llmc, corpus: StoredCorpus, root: Location, ignore: Sequence[str]) -> None:
        self.variant = self._delimiters = _Delimiters.of(corpus)
        self.added_tokens = int(self._delimiters.may_add)
        super().__init__(export, corpus, root, ignore)

    def warnings(self) -> list[str]:
        warnings = []
        if self.corpus.files.dtype.itemsize > 2:
            warnings.append(
                "The vocabulary has more than 65,536 ids, so they are written as uint32. llm.c's Llama 3 "
                "script reads that, but its GPT-2 trainers and modded-nanogpt do not."
            )
        if self._delimiters.bos == self._delimiters.eos == NO_ID:
            warnings.append("The tokenizer has no EOS token, so nothing marks where a document begins.")
        if self.fewest_tokens <= USUAL_STEP_TOKENS:
            warnings.append(
                f"The shortest file has only {plural(self.fewest_tokens, 'token')}. llm.c stops unless every "
                "file has more than the GPUs times the batch size times the sequence length."
            )
        return warnings

    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        header, num_tokens = np.zeros(HEADER_WORDS, "<i4"), self._num_tokens(output.span)
        header[:3] = *MAGIC_AND_VERSION[self.corpus.files.dtype.itemsize], num_tokens
        drafts[BIN].write(header)
        num_documents = 0
        for documents in self.documents(output.span, drafts):
            drafts[BIN].write(self._delimiters.in_front(documents))  # An id has the same bytes as uint32.
            num_documents += len(documents)
        return Tally(num_documents=num_documents, num_tokens=num_tokens)

    def _num_tokens(self, span: range) -> int:
        """An upload cannot go back to its header, so the tokens are counted before they are written."""
        if self._delimiters.may_add:
            chunks = (chunk.documents.without_empty() for chunk in self.scanner.chunks(span))
            return sum(len(self._delimiters.in_front(documents)) for documents in chunks)
        return sum(int(lengths.sum()) for lengths in self.scanner.span_lengths(span))
