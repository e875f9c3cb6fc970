"""Read a pipeline's JSON: as an outline that is cheap to examine, or as exactly the tokenizer that it was."""

from typing import Any

import msgspec


def outline_of(pipeline: str) -> dict[str, Any]:
    """Parse a pipeline's JSON, but leave the vocabulary and the merges as `msgspec.Raw`.

    As Python objects, those of a large tokenizer take hundreds of megabytes.
    """
    stages = msgspec.json.decode(pipeline, type=dict[str, msgspec.Raw])
    model = msgspec.json.decode(stages.pop("model"), type=dict[str, msgspec.Raw])
    settings = {key: msgspec.json.decode(raw) for key, raw in model.items() if key not in ("vocab", "merges")}
    return {name: msgspec.json.decode(raw) for name, raw in stages.items()} | {"model": model | settings}


def steps_of(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """List the steps of a pipeline's normalizer or pre-tokenizer, which is one step or a sequence."""
    return [] if stage is None else stage.get("normalizers", stage.get("pretokenizers", [stage]))


def load_exactly(pipeline: str) -> Any:
    """Return the `tokenizers.Tokenizer` that `pipeline` describes, with exactly its scores.

    The parser of tokenizers can get a float's last bit wrong. That changes how a Unigram model breaks ties:
    T5's `-`, `---`, `---` becomes `---`, `---`, `-`.
    """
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
    """Give a copied `tokenizers.Tokenizer` exactly the scores of `pipeline`. Copying goes through JSON."""
    from tokenizers.models import Unigram

    if isinstance(tokenizer.model, Unigram):
        tokenizer.model = _unigram(outline_of(pipeline)["model"])


def _unigram(model: dict[str, Any]) -> Any:
    from tokenizers.models import Unigram

    vocabulary = msgspec.json.decode(model["vocab"], type=list[tuple[str, float]])
    return Unigram(vocabulary, model["unk_id"], model["byte_fallback"])
