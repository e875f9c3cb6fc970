"""An engine for tokenizers that split text at whitespace, such as T5's and BERT's.

The reference encodes each distinct word once, and a cache supplies the ids from then on.
"""

import itertools
import re
from typing import Any

import numpy as np

from rayprep.documents import Documents
from rayprep.tokenizer.engines import Engine
from rayprep.tokenizer.patterns import steps_of

CACHE_BYTES = 200 << 20
ENTRY_BYTES = 160  # a str, a bytes object and their place in a dict

# A combining mark can normalize differently after a space than after a line break. Each word is encoded with
# a space before it, so a line break or tab may separate words only if an ASCII character follows it.
GAP = re.compile(r"[ \n\t\r]*(?: |[\n\t\r](?=[\0-\x7f]))")
CUT_AT_WHITESPACE = {"WhitespaceSplit", "Whitespace", "BertPreTokenizer"}
LOOK_AT_ONE_CHARACTER = {"BertNormalizer", "Lowercase", "StripAccents", "Precompiled"}
LOOK_AT_ONE_CHARACTER |= {"NFC", "NFD", "NFKC", "NFKD"}


def has_independent_words(pipeline: dict[str, Any]) -> bool:
    """Tell whether a word's ids are the same in any surrounding text."""
    normalizers = steps_of(pipeline["normalizer"])
    cutters = steps_of(pipeline["pre_tokenizer"])
    return (
        all(step["type"] in LOOK_AT_ONE_CHARACTER for step in normalizers)
        and any(step["type"] in CUT_AT_WHITESPACE for step in cutters[:1])
        and not any(step.get("prepend_scheme") == "first" for step in cutters)
        and all(map(_is_within_a_word, pipeline["added_tokens"]))
    )


class WordCacheEngine:
    name = "word cache"

    def __init__(self, reference: Engine) -> None:
        self._reference = reference
        self._ids: dict[str, bytes] = {}
        self._size = 0

    def encode(self, texts: list[str]) -> Documents:
        if self._size > CACHE_BYTES:
            self._ids, self._size = {}, 0
        documents = [GAP.split("\n" + text) for text in texts]
        self._learn(list(set(itertools.chain.from_iterable(documents)).difference(self._ids)))
        rows = [b"".join(map(self._ids.__getitem__, words)) for words in documents]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows)) // 4
        return Documents(np.frombuffer(b"".join(rows), np.int32), lengths)

    def _learn(self, words: list[str]) -> None:
        encoded = self._reference.encode([" " + word for word in words])
        data, edges = encoded.ids.tobytes(), itertools.pairwise((4 * encoded.offsets).tolist())
        self._ids.update(zip(words, (data[start:end] for start, end in edges), strict=True))
        self._size += ENTRY_BYTES * len(words) + 2 * sum(map(len, words)) + len(data)


def _is_within_a_word(token: dict[str, Any]) -> bool:
    """Tell whether an added token holds no space, even after a normalizer such as T5's turns "▁" into one."""
    return bool(re.fullmatch(r"[!-~]+" if token["normalized"] else r"\S+", token["content"]))
