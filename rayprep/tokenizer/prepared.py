"""Load, describe and probe a tokenizer once for a run, or take all that from the cache."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from rayprep.tokenizer import cache
from rayprep.tokenizer.engine_choice import Engines, Verdict
from rayprep.tokenizer.loading import load_saved, load_tokenizer, saved_files
from rayprep.tokenizer.spec import ChatFacts, EncodingOptions, TokenizerSpec, describe, unnamed_tokenizer


@dataclass(frozen=True)
class PreparedTokenizer:
    engines: Engines
    chat: ChatFacts
    files: Callable[[], dict[str, bytes]]
    """Returns the files of a folder that AutoTokenizer loads."""
    load: Callable[[], Any]
    """Returns it as a transformers tokenizer."""


Overlap = Callable[[Callable[[], PreparedTokenizer]], PreparedTokenizer]
"""Calls a slow function and returns its result, and may do other work meanwhile."""


class _Entry(msgspec.Struct, frozen=True):
    spec: TokenizerSpec
    verdict: Verdict
    chat: ChatFacts
    files: dict[str, bytes]


def prepare_tokenizer(
    given: Any, options: EncodingOptions, overlap: Overlap | None = None
) -> PreparedTokenizer:
    """Only a name or a path is cached. An object has been loaded already, and may have been changed since."""
    if given is None:  # Ready-made ids can do without one.
        return PreparedTokenizer(Engines(unnamed_tokenizer()), ChatFacts(None, {}, [], False, []), dict, dict)
    name = os.path.expanduser(given) if isinstance(given, str | os.PathLike) else None
    path = cache.locate(name) if name else None
    if name is None or path is None:
        return _load(given, options)
    key = cache.key_of(name, path, options)
    if key and (entry := cache.read(key, _Entry)):
        files = entry.files
        return PreparedTokenizer(
            Engines(entry.spec, entry.verdict), entry.chat, files.copy, partial(load_saved, files)
        )

    def load_and_remember() -> PreparedTokenizer:
        prepared = _load(name, options)
        spec = prepared.engines.spec
        # Loading may download more files into the hub's folder. Other files must not have changed meanwhile.
        new_key = cache.key_of(name, path, options)
        is_stable = new_key == key or not os.path.exists(name)
        if not new_key or not is_stable or spec.pickled is not None or cache.may_be_incomplete(name):
            return prepared
        try:
            files = prepared.files()
        except Exception:  # Only a run that needs the files should fail. tokenizers raises a bare Exception.
            return prepared
        cache.write(new_key, _Entry(spec, prepared.engines.verdict, prepared.chat, files))
        return PreparedTokenizer(prepared.engines, prepared.chat, files.copy, prepared.load)

    return overlap(load_and_remember) if overlap else load_and_remember()


def _load(given: Any, options: EncodingOptions) -> PreparedTokenizer:
    tokenizer = load_tokenizer(given)
    engines = Engines(describe(tokenizer, options))
    return PreparedTokenizer(
        engines, ChatFacts.of(tokenizer), partial(saved_files, tokenizer), partial(copy.copy, tokenizer)
    )
