"""Keeping a Unigram model's scores when a tokenizer is copied.

tokenizers copies by way of JSON, and its parser can miss a float's last bit. That breaks ties the other
way: T5's `-`, `---`, `---` becomes `---`, `---`, `-`.
"""

from typing import Any

import msgspec


def restore_scores(tokenizer: Any, pipeline: str) -> None:
    """Give a `tokenizers.Tokenizer` the very scores that its original wrote in `pipeline`."""
    from tokenizers.models import Unigram

    if isinstance(tokenizer.model, Unigram):
        model = msgspec.json.decode(pipeline)["model"]
        tokenizer.model = Unigram(list(map(tuple, model["vocab"])), model["unk_id"], model["byte_fallback"])
