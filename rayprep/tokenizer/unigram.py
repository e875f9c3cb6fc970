"""Keep a Unigram model's exact scores when a tokenizer is copied.

tokenizers copies through JSON, and its parser can get a float's last bit wrong. That changes how ties are
broken: T5's `-`, `---`, `---` becomes `---`, `---`, `-`.
"""

from typing import Any

import msgspec


def restore_scores(tokenizer: Any, pipeline: str) -> None:
    """Give a `tokenizers.Tokenizer` exactly the scores that are written in `pipeline`."""
    from tokenizers.models import Unigram

    if isinstance(tokenizer.model, Unigram):
        model = msgspec.json.decode(pipeline)["model"]
        tokenizer.model = Unigram(list(map(tuple, model["vocab"])), model["unk_id"], model["byte_fallback"])
