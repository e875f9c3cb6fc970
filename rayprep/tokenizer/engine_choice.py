"""Choose the fastest engine that gives the reference's ids for every probe text."""

import threading
from collections import defaultdict
from collections.abc import Iterator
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
from rayprep.tokenizer.patterns import portable_stages
from rayprep.tokenizer.pipeline import outline_of, steps_of
from rayprep.tokenizer.spec import AWKWARD_TEXTS, TokenizerSpec
from rayprep.tokenizer.word_cache import WordCacheEngine, WordRules, has_independent_words, word_rules

ENGINE_LIBRARIES = ("tokenizers", "fastokens")
# Another build of either library may follow another version of Unicode. U+180E was whitespace until 6.3, and
# the others are letters and digits that versions 15, 16 and 17 added.
VERSIONED = "\u180e\U00011f04\U00011f50\u1c89\U00010d40\u088f\U00011de0\U000323b0"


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
        text = _first_difference(engine, self.reference, _probe_texts(outline["added_tokens"]))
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


def _probe_texts(added_tokens: list[dict[str, Any]]) -> list[str]:
    """Return the fixed texts, each added token in several surroundings, and overlapping added tokens."""
    contents = [token["content"] for token in added_tokens]
    in_context = [
        f"{token}a{token}b {token} c  {token}\n{token}{token.upper()}{following}_{token}"
        for token, following in zip(contents, contents[1:] + contents[:1], strict=True)
    ]
    normalized = [token["content"] for token in added_tokens if token["normalized"]]
    raw = [token["content"] for token in added_tokens if not token["normalized"]]
    stripping = [token["content"] for token in added_tokens if token["lstrip"] or token["rstrip"]]
    blank = [token for token in contents if token != token.strip()]
    beside_blanks = [f"a{other}{token}{other}b" for token in stripping[:16] for other in blank[:16]]
    # The reference matches raw tokens before normalized ones. An engine that matches both in one pass
    # differs where they overlap.
    overlaps = [*_overlaps(normalized, raw), *_overlaps(raw, normalized)]
    versioned = [f"a{character}'s  {character}1234" for character in VERSIONED]
    return [*AWKWARD_TEXTS, *versioned, *in_context, *overlaps, *beside_blanks]


def _overlaps(firsts: list[str], seconds: list[str]) -> Iterator[str]:
    """Yield texts in which one token's end is another's start: "abc" and "cd" give "abcd"."""
    by_start = defaultdict(list)
    for second in seconds:
        for cut in range(1, len(second)):
            by_start[second[:cut]].append(second[cut:])
    for first in firsts:
        for cut in range(len(first)):
            yield from (first + rest for rest in by_start.get(first[cut:], [])[:2])
