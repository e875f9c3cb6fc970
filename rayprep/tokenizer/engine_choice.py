"""Choose the fastest engine that gives the reference's ids for every probe text."""

import threading
from typing import Any

import msgspec
import numpy as np

from rayprep.tokenizer.cache import library_versions
from rayprep.tokenizer.engines import (
    Engine,
    FastEngine,
    MetaspaceEngine,
    PythonEngine,
    ReferenceEngine,
    is_metaspace_bpe,
    prepend_scheme,
    reference_engine,
    spaced_stages,
)
from rayprep.tokenizer.patterns import outline_of, portable_stages, steps_of
from rayprep.tokenizer.spec import TokenizerSpec, probe_texts
from rayprep.tokenizer.word_cache import WordCacheEngine, WordRules, has_independent_words, word_rules

ENGINE_LIBRARIES = ("tokenizers", "fastokens")


class Verdict(msgspec.Struct, frozen=True):
    """Which engine the probes chose. It is cached on disk and sent to the workers."""

    engine: str
    reason: str | None = None
    """Why the engine is not fastokens."""
    is_fast: bool = False
    """Whether the engine encodes about 100 MB a second, and lets other threads run meanwhile."""
    pipeline: bytes | None = None
    """The JSON that fastokens loads, if it had to be rewritten. As a str it could be four times as large."""
    prepend_scheme: str | None = None
    """For SentencePiece BPE, where the tokenizer adds a space."""
    word_rules: WordRules | None = None
    """For the word cache, how it finds and encodes words."""


class Engines:
    """A tokenizer's engines, each built when it is first needed. The threads of a process share them.

    It pickles with its verdict and without its engines.
    """

    def __init__(self, spec: TokenizerSpec, verdict: Verdict | None = None) -> None:
        self.spec = spec
        self._verdict = verdict
        self._reference: ReferenceEngine | PythonEngine | None = None
        self._chosen: Engine | None = None
        self._lock, self._reference_lock = threading.RLock(), threading.Lock()
        self._is_building = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.spec, self._verdict, library_versions(ENGINE_LIBRARIES))

    @property
    def reference(self) -> ReferenceEngine | PythonEngine:
        with self._reference_lock:
            self._reference = self._reference or reference_engine(self.spec)
            return self._reference

    @property
    def verdict(self) -> Verdict:
        if self._verdict is None:
            with self._lock:
                self._verdict = self._verdict or self._choose()
        return self._verdict

    @property
    def is_built(self) -> bool:
        return self._chosen is not None

    @property
    def chosen(self) -> Engine:
        if self._is_building and not self.is_built:
            _ = self.reference  # The audit needs it next, so this thread builds it instead of just waiting.
        with self._lock:
            self._is_building = True
            verdict = self.verdict  # Choosing builds the engine too.
            self._chosen = self._chosen or self._build(verdict)
            return self._chosen

    def _build(self, verdict: Verdict) -> Engine:
        if verdict.word_rules:
            assert isinstance(self.reference, ReferenceEngine)
            return WordCacheEngine(self.reference, verdict.word_rules)
        pipeline = verdict.pipeline.decode() if verdict.pipeline else self.spec.pipeline
        if verdict.engine != FastEngine.name or pipeline is None:
            return self.reference
        if verdict.prepend_scheme:
            return MetaspaceEngine(pipeline, self.spec.split_special_tokens, verdict.prepend_scheme)
        return FastEngine(pipeline, self.spec.split_special_tokens)

    def _choose(self) -> Verdict:
        if self.spec.engine == "reference":
            return Verdict(ReferenceEngine.name, '`engine="reference"` was given')
        if self.spec.pipeline is None:
            return Verdict(ReferenceEngine.name, "this tokenizer runs in Python")
        outline = outline_of(self.spec.pipeline)
        try:
            engine = self._build(verdict := _for_fastokens(self.spec.pipeline, outline))
        except ValueError as error:
            reason = f"fastokens cannot run this tokenizer ({error})"
            if not has_independent_words(outline):
                return Verdict(ReferenceEngine.name, reason)
            assert isinstance(self.reference, ReferenceEngine)
            verdict = Verdict(WordCacheEngine.name, reason, word_rules=word_rules(outline, self.reference))
            engine = self._build(verdict)
        text = _first_difference(engine, self.reference, probe_texts(outline["added_tokens"]))
        if text is not None:
            reason = f"{engine.name} differs from the reference on the probe text {text[:60]!r}"
            return Verdict(ReferenceEngine.name, reason)
        self._chosen = engine
        return verdict


def _received(spec: TokenizerSpec, verdict: Verdict | None, versions: list[str | None]) -> Engines:
    """A verdict holds only for the libraries that were probed, so a node with others probes again."""
    return Engines(spec, verdict if versions == library_versions(ENGINE_LIBRARIES) else None)


def _for_fastokens(pipeline: str, outline: dict[str, Any]) -> Verdict:
    """Return how fastokens would run this tokenizer. Raise ValueError for a pattern that it may misread."""
    if is_metaspace_bpe(outline):
        spaced = _with_stages(pipeline, spaced_stages(outline))
        return Verdict(FastEngine.name, pipeline=spaced, prepend_scheme=prepend_scheme(outline))
    if stages := portable_stages(outline):
        return Verdict(FastEngine.name, pipeline=_with_stages(pipeline, stages))
    is_byte_level = any(step["type"] == "ByteLevel" for step in steps_of(outline["pre_tokenizer"]))
    return Verdict(FastEngine.name, is_fast=is_byte_level)


def _with_stages(pipeline: str, stages: dict[str, Any]) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(pipeline, type=dict[str, msgspec.Raw]) | stages)


def _first_difference(engine: Engine, reference: Engine, texts: list[str]) -> str | None:
    """Return the first text for which the two give different ids. Halving finds it in few calls."""
    try:
        found = engine.encode(texts)
    except Exception:  # A refusal is safe, because a refused text goes to the reference.
        if len(texts) == 1:
            return None
    else:
        expected = reference.encode(texts)
        if np.array_equal(found.lengths, expected.lengths) and np.array_equal(found.ids, expected.ids):
            return None
        if len(texts) == 1:
            return texts[0]
    half = len(texts) // 2
    first = _first_difference(engine, reference, texts[:half])
    return first or _first_difference(engine, reference, texts[half:])
