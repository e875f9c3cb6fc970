"""Choose the fastest engine that gives the reference's ids for every probe text."""

from typing import Any

import msgspec
import numpy as np

from rayprep.tokenizer.engines import Engine, FastEngine
from rayprep.tokenizer.metaspace import MetaspaceEngine, is_metaspace_bpe
from rayprep.tokenizer.patterns import portable_stages
from rayprep.tokenizer.probes import probe_texts
from rayprep.tokenizer.spec import TokenizerSpec
from rayprep.tokenizer.word_cache import WordCacheEngine, has_independent_words


def choose_engine(spec: TokenizerSpec, reference: Engine) -> tuple[Engine, str | None]:
    """Return the engine and, unless it is fastokens, the reason why fastokens is not used."""
    if spec.engine == "reference":
        return reference, '`engine="reference"` was given'
    if spec.pipeline is None:
        return reference, "this tokenizer runs in Python"
    pipeline: dict[str, Any] = msgspec.json.decode(spec.pipeline)
    engine: Engine
    reason = None
    try:
        if is_metaspace_bpe(pipeline):
            engine = MetaspaceEngine(pipeline, spec.split_special_tokens)
        else:
            stages = portable_stages(pipeline)
            portable = msgspec.json.encode(pipeline | stages).decode() if stages else spec.pipeline
            engine = FastEngine(portable, spec.split_special_tokens)
    except ValueError as error:
        reason = f"fastokens cannot run this tokenizer ({error})"
        if not has_independent_words(pipeline):
            return reference, reason
        engine = WordCacheEngine(reference)
    for text in probe_texts(pipeline["added_tokens"]):
        if _differs(engine, reference, text):
            return reference, f"{engine.name} differs from the reference on the probe text {text[:60]!r}"
    return engine, reason


def _differs(engine: Engine, reference: Engine, text: str) -> bool:
    try:
        ids = engine.encode([text]).ids
    except Exception:  # A refusal is safe, because a refused text goes to the reference.
        return False
    return not np.array_equal(ids, reference.encode([text]).ids)
