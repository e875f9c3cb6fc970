"""The engines, which turn texts into bare ids: no BOS, EOS or other token is added."""

import os
import pickle
import threading
from itertools import chain, repeat
from operator import contains
from typing import Protocol

import numpy as np

from rayprep.documents import Documents
from rayprep.tokenizer.spec import TokenizerSpec, bare_ids
from rayprep.tokenizer.unigram import load_exactly

# The actors already use every core, so each engine gets one thread. Set these before the first encoding.
ONE_THREAD = {"RAYON_NUM_THREADS": "1", "FASTOKENS_BPE_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


class Engine(Protocol):
    name: str

    def encode(self, texts: list[str]) -> Documents: ...


class FastEngine:
    """Encodes with fastokens, which raises ValueError for a tokenizer or a text that it cannot handle."""

    name = "fastokens"

    def __init__(self, pipeline: str, split_special_tokens: bool) -> None:
        # Its own threads would compete with rayprep's, which already fill the cores.
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        import fastokens

        self._tokenizer = fastokens.Tokenizer.from_json_str(pipeline)
        self._split_special_tokens = split_special_tokens

    def encode(self, texts: list[str]) -> Documents:
        # The search for one character comes first because it is many times faster.
        if any(map(contains, texts, repeat("ſ"))) and any(map(contains, texts, repeat("'ſ"))):
            raise ValueError("fastokens' scanners miss that (?i:'s) also matches an apostrophe and a long s")
        return self._encode(texts)

    def _encode(self, texts: list[str]) -> Documents:
        ids, offsets = self._tokenizer.encode_batch_flat(texts, False, self._split_special_tokens)
        return Documents(np.frombuffer(ids, "<i4"), np.diff(np.frombuffer(offsets, "<i8")))


class ReferenceEngine:
    """Encodes with the tokenizers library, which transformers itself calls."""

    name = "reference"

    def __init__(self, pipeline: str, split_special_tokens: bool) -> None:
        self.tokenizer = load_exactly(pipeline)
        self.tokenizer.encode_special_tokens = split_special_tokens

    def encode(self, texts: list[str]) -> Documents:
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return flatten([encoding.ids for encoding in encodings])


class PythonEngine:
    """The reference for a tokenizer that does some of its work in Python, such as ByT5's."""

    name = "reference"

    def __init__(self, pickled: bytes, split_special_tokens: bool) -> None:
        self.tokenizer = pickle.loads(pickled)
        self._lock = threading.Lock()  # The tokenizer may keep state while it encodes.
        self._split_special_tokens = split_special_tokens

    def encode(self, texts: list[str]) -> Documents:
        split = self._split_special_tokens
        with self._lock:
            return flatten(bare_ids(self.tokenizer, texts, split_special_tokens=split) if texts else [])


def reference_engine(spec: TokenizerSpec) -> ReferenceEngine | PythonEngine:
    if spec.pipeline is not None:
        return ReferenceEngine(spec.pipeline, spec.split_special_tokens)
    assert spec.pickled is not None
    return PythonEngine(spec.pickled, spec.split_special_tokens)


def flatten(rows: list[list[int]]) -> Documents:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return Documents(np.fromiter(chain.from_iterable(rows), np.int32, lengths.sum()), lengths)
