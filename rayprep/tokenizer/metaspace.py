"""SentencePiece BPE, such as Mistral's and Llama 2's, on the fast engine.

fastokens lacks the Metaspace step, which writes each space as "▁" and puts one before a text. So the
vocabulary is given spaces in place of "▁", and the first space is added here.
"""

import re
from typing import Any

import msgspec

from rayprep.documents import Documents
from rayprep.tokenizer.engines import FastEngine

MARK = "▁"


def is_metaspace_bpe(pipeline: dict[str, Any]) -> bool:
    """Whether a space and the mark are one and the same to this tokenizer, in every place."""
    model, step = pipeline["model"], pipeline["pre_tokenizer"] or {}
    return (
        (step.get("type"), step.get("replacement"), step.get("split")) == ("Metaspace", MARK, False)
        and pipeline["normalizer"] is None
        and model["type"] == "BPE"
        and MARK in model["vocab"]
        and not any(" " in token for token in model["vocab"])
        and not any(map(_minds_spaces, pipeline["added_tokens"]))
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
            raise ValueError("a space would go after each added token too")
        bare = self._scheme == "never" or text[:1] in ("", " ") or self._added.match(text)
        return text if bare else " " + text


def _spaced(text: str) -> str:
    return text.replace(MARK, " ")


def _minds_spaces(token: dict[str, Any]) -> bool:
    return any((token["lstrip"], token["rstrip"], token["single_word"], " " in _spaced(token["content"])))
