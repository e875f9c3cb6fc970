"""Run SentencePiece BPE tokenizers, such as Mistral's and Llama 2's, on fastokens.

fastokens lacks the Metaspace step, which replaces each space with "▁" and puts one "▁" before the text. We
get the same ids by replacing "▁" with a space in the vocabulary, and adding the first space ourselves.
"""

import re
from typing import Any

import msgspec

from rayprep.documents import Documents
from rayprep.tokenizer.engines import FastEngine

MARK = "▁"


def is_metaspace_bpe(pipeline: dict[str, Any]) -> bool:
    """Tell whether this is a Metaspace BPE tokenizer that never distinguishes a space from "▁"."""
    model, step = pipeline["model"], pipeline["pre_tokenizer"] or {}
    return (
        (step.get("type"), step.get("replacement"), step.get("split")) == ("Metaspace", MARK, False)
        and pipeline["normalizer"] is None
        and model["type"] == "BPE"
        and MARK in model["vocab"]
        and not any(" " in token for token in model["vocab"])
        and not any(map(_depends_on_spaces, pipeline["added_tokens"]))
    )


class MetaspaceEngine(FastEngine):
    def __init__(self, pipeline: dict[str, Any], split_special_tokens: bool) -> None:
        model = pipeline["model"] | {
            "vocab": {_spaced(token): id_ for token, id_ in pipeline["model"]["vocab"].items()},
            "merges": [list(map(_spaced, pair)) for pair in pipeline["model"]["merges"]],
        }
        rewritten = msgspec.json.encode(pipeline | {"model": model, "pre_tokenizer": None})
        super().__init__(rewritten.decode(), split_special_tokens)
        self._scheme = pipeline["pre_tokenizer"]["prepend_scheme"]
        added = [
            re.escape(token["content"])
            for token in pipeline["added_tokens"]
            if not (split_special_tokens and token["special"])
        ]
        self._added = re.compile("|".join(added) or "(?!)")

    def encode(self, texts: list[str]) -> Documents:
        return super().encode([self._prepended(_spaced(text)) for text in texts])

    def _prepended(self, text: str) -> str:
        if self._scheme == "always" and self._added.search(text):
            raise ValueError("the reference also puts a space after each added token")
        bare = self._scheme == "never" or text[:1] in ("", " ") or self._added.match(text)
        return text if bare else " " + text


def _spaced(text: str) -> str:
    return text.replace(MARK, " ")


def _depends_on_spaces(token: dict[str, Any]) -> bool:
    return any((token["lstrip"], token["rstrip"], token["single_word"], " " in _spaced(token["content"])))
