"""Keep a Unigram model's exact scores when a tokenizer is copied.

tokenizers copies through JSON, and its parser can get a float's last bit wrong. That changes how ties are
broken: T5's `-`, `---`, `---` becomes `---`, `---`, `-`.
"""

from typing import Any

import msgspec

from rayprep.tokenizer.patterns import outline_of


def load_exactly(pipeline: str) -> Any:
    """Return the `tokenizers.Tokenizer` that `pipeline` describes, with exactly its scores."""
    from tokenizers import Tokenizer

    outline = outline_of(pipeline)
    if outline["model"]["type"] != "Unigram":
        return Tokenizer.from_str(pipeline)
    # Building a large Unigram model twice would take seconds and hundreds of megabytes. So the other stages
    # are loaded around a small model, which only gives the added tokens their ids.
    ids = {token["content"]: token["id"] for token in outline["added_tokens"]}
    stand_in = {"type": "WordLevel", "vocab": ids, "unk_token": ""}
    tokenizer = Tokenizer.from_buffer(msgspec.json.encode(outline | {"model": stand_in}))
    tokenizer.model = _unigram(outline["model"])
    return tokenizer


def restore_scores(tokenizer: Any, pipeline: str) -> None:
    """Give a `tokenizers.Tokenizer` exactly the scores that are written in `pipeline`."""
    from tokenizers.models import Unigram

    if isinstance(tokenizer.model, Unigram):
        tokenizer.model = _unigram(outline_of(pipeline)["model"])


def _unigram(model: dict[str, Any]) -> Any:
    from tokenizers.models import Unigram

    vocabulary = msgspec.json.decode(model["vocab"], type=list[tuple[str, float]])
    return Unigram(vocabulary, model["unk_id"], model["byte_fallback"])
