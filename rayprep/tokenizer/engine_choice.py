"""Choose the fastest engine that gives the reference's ids for every probe text."""

import threading
from typing import Any

import msgspec
import numpy as np

from rayprep.tokenizer.engines import Engine, FastEngine, PythonEngine, ReferenceEngine, reference_engine
from rayprep.tokenizer.metaspace import MetaspaceEngine, is_metaspace_bpe
from rayprep.tokenizer.patterns import portable_stages
from rayprep.tokenizer.probes import probe_texts
from rayprep.tokenizer.spec import TokenizerSpec
from rayprep.tokenizer.word_cache import WordCacheEngine, has_independent_words


class Verdict(msgspec.Struct, frozen=True):
    """Which engine the probes chose. It is cached on disk and sent to the workers."""

    engine: str
    reason: str | None = None
    """Why the engine is not fastokens."""
    is_fast: bool = False
    """Whether the engine encodes about 100 MB a second, and lets other threads run meanwhile."""
    is_metaspace: bool = False
    pipeline: str | None = None
    """The pipeline that fastokens loads, if it had to be rewritten."""


class Engines:
    """A tokenizer's engines, each built when it is first needed. The threads of a process share them.

    It pickles with its verdict and without its engines.
    """

    def __init__(self, spec: TokenizerSpec, verdict: Verdict | None = None) -> None:
        self.spec = spec
        self._verdict = verdict
        self._reference: ReferenceEngine | PythonEngine | None = None
        self._chosen: Engine | None = None
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Engines, (self.spec, self._verdict)

    @property
    def reference(self) -> ReferenceEngine | PythonEngine:
        with self._lock:
            self._reference = self._reference or reference_engine(self.spec)
            return self._reference

    @property
    def verdict(self) -> Verdict:
        with self._lock:
            self._verdict = self._verdict or self._choose()
            return self._verdict

    @property
    def chosen(self) -> Engine:
        with self._lock:
            verdict = self.verdict  # Choosing builds the engine too.
            self._chosen = self._chosen or self._build(verdict)
            return self._chosen

    def _build(self, verdict: Verdict) -> Engine:
        pipeline, split = verdict.pipeline or self.spec.pipeline, self.spec.split_special_tokens
        if verdict.engine == WordCacheEngine.name:
            return WordCacheEngine(self.reference)
        if verdict.engine != FastEngine.name or pipeline is None:
            return self.reference
        if verdict.is_metaspace:
            return MetaspaceEngine(msgspec.json.decode(pipeline), split)
        return FastEngine(pipeline, split)

    def _choose(self) -> Verdict:
        if self.spec.engine == "reference":
            return Verdict(ReferenceEngine.name, '`engine="reference"` was given')
        if self.spec.pipeline is None:
            return Verdict(ReferenceEngine.name, "this tokenizer runs in Python")
        pipeline: dict[str, Any] = msgspec.json.decode(self.spec.pipeline)
        try:
            if is_metaspace_bpe(pipeline):
                verdict = Verdict(FastEngine.name, is_metaspace=True)
            else:
                stages = portable_stages(pipeline)
                portable = msgspec.json.encode(pipeline | stages).decode() if stages else None
                verdict = Verdict(FastEngine.name, is_fast=True, pipeline=portable)
            engine = self._build(verdict)
        except ValueError as error:
            reason = f"fastokens cannot run this tokenizer ({error})"
            if not has_independent_words(pipeline):
                return Verdict(ReferenceEngine.name, reason)
            engine = self._build(verdict := Verdict(WordCacheEngine.name, reason))
        for text in probe_texts(pipeline["added_tokens"]):
            if _differs(engine, self.reference, text):
                reason = f"{engine.name} differs from the reference on the probe text {text[:60]!r}"
                return Verdict(ReferenceEngine.name, reason)
        self._chosen = engine
        return verdict


def _differs(engine: Engine, reference: Engine, text: str) -> bool:
    try:
        ids = engine.encode([text]).ids
    except Exception:  # A refusal is safe, because a refused text goes to the reference.
        return False
    return not np.array_equal(ids, reference.encode([text]).ids)
