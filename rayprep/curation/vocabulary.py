"""The text of tokenized documents, found from the tokens' bytes without the tokenizer."""

import numpy as np
from numpy.typing import NDArray

from rayprep.curation.scanning import spell
from rayprep.documents import Documents, offsets_of
from rayprep.errors import require


class Vocabulary:
    def __init__(self, tokens: list[bytes]) -> None:
        self.sizes = np.fromiter(map(len, tokens), np.int64, len(tokens))
        """The bytes of text that each id stands for."""
        # A token without text ends a word.
        self._tokens = [token or b" " for token in tokens]
        padded = [token + bytes(-len(token) % 8) for token in self._tokens]
        sizes = np.maximum(self.sizes, 1).astype(np.uint32)
        first_words = offsets_of((sizes + 7) // 8).astype(np.uint32)
        self._tables = sizes, np.frombuffer(b"".join(padded), "<u8"), first_words

    def text(self, documents: Documents) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Return the documents' UTF-8, and where each starts in it."""
        ids, offsets = documents.ids.astype(np.uint32), documents.offsets
        require(ids.max(initial=0) < len(self.sizes), "the corpus holds an id outside its vocabulary")
        return spell(ids, *self._tables, offsets), offsets

    def text_of(self, ids: list[int]) -> str:
        """Return the text whose words these tokens have."""
        return b"".join(map(self._tokens.__getitem__, ids)).decode(errors="replace")
