"""A model's rows say nothing about the data unless each id means the same token to both."""

from dataclasses import dataclass, field
from typing import Any

from rayprep.commands.untrained.weights import ModelFiles
from rayprep.corpus.counts import TokenCounts
from rayprep.errors import RayprepError, warn
from rayprep.terminal import plural, some
from rayprep.tokenizer.loading import VOCABULARIES, load_tokenizer
from rayprep.tokenizer.spans import token_bytes

NEVER_IN_UTF8 = frozenset([0xC0, 0xC1, *range(0xF5, 0x100)])
MAX_UNUSED_CONFLICTS = 0.01  # This share of the ids may differ, if the data uses none of them.


@dataclass(frozen=True)
class Vocabulary:
    tokens: dict[int, str]
    """The token of each id, as the data's tokenizer spells it."""
    size: int
    """One more than the highest id of the model's tokenizer, or of the data's if the model has none."""
    unreachable: list[int] = field(default_factory=list)
    """The ids that no text produces, since they hold a byte that is never in UTF-8."""
    unknown_to_model: list[int] = field(default_factory=list)
    """The ids that the data's tokenizer adds to the model's."""
    added: set[int] = field(default_factory=set)
    """The ids of added tokens, apart from the model's BOS and EOS, which pretraining uses."""


def shared_vocabulary(counts: TokenCounts, model: ModelFiles, used: list[int]) -> Vocabulary:
    """Describe the vocabulary of the data's tokenizer, and refuse a model that has another."""
    try:
        tokenizer = counts._load_tokenizer()
    except ValueError:  # transformers raises this for a tokenizer that has code of its own.
        _warn_not_compared("the data's tokenizer does not load, perhaps because it has code of its own.")
        return Vocabulary({}, len(counts.per_id))
    own = _tokenizer_of(model) or tokenizer
    ours, theirs = _tokens(tokenizer), _tokens(own)
    added = {*tokenizer.added_tokens_decoder, *own.added_tokens_decoder}
    _compare(ours, theirs, added, used, model.name)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    spellings = token_bytes(backend, max(ours) + 1) if backend else []
    unreachable = [id_ for id_, data in enumerate(spellings) if not NEVER_IN_UTF8.isdisjoint(data)]
    unknown = sorted(ours.keys() - theirs.keys())
    pretrained = {own.bos_token_id, own.eos_token_id}
    return Vocabulary(ours, max(theirs) + 1, unreachable, unknown, added - pretrained)


def _tokens(tokenizer: Any) -> dict[int, str]:
    return {id_: token for token, id_ in tokenizer.get_vocab().items()}


def _tokenizer_of(model: ModelFiles) -> Any:
    folder = model.entry.parent
    if model.is_local and not any(any(folder.glob(pattern)) for pattern in VOCABULARIES):
        return None
    # transformers loads a tokenizer.json that has no configuration only if it is named.
    local = folder / "tokenizer.json" if (folder / "tokenizer.json").exists() else folder
    try:
        return load_tokenizer(local if model.is_local else model.name)
    except RayprepError as error:
        _warn_not_compared(str(error).splitlines()[0])
        return None


def _warn_not_compared(cause: str) -> None:
    warn(f"The model's vocabulary was not compared with the data's: {cause}")


def _compare(
    ours: dict[int, str], theirs: dict[int, str], added: set[int], used: list[int], model: str
) -> None:
    """Allow added tokens, and new names for them. Chat models often rename a base model's reserved tokens."""
    known = set(theirs.values())
    differing = {id_ for id_, token in ours.items() if token != theirs.get(id_)}
    # A token that the model knows under another id has moved, which is no mere change of name.
    conflicts = {id_ for id_ in differing if ours[id_] in known or (id_ in theirs and id_ not in added)}

    def contrast(id_: int) -> str:
        there = repr(theirs[id_]) if id_ in theirs else "missing"
        return f"id {id_} is {ours[id_]!r} in the data and {there} in the model"

    in_use = conflicts.intersection(used)
    if in_use or len(conflicts) > MAX_UNUSED_CONFLICTS * len(ours):
        raise RayprepError(
            f'"{model}" has another vocabulary than the data: they differ in {plural(len(conflicts), "id")}. '
            f"For example, {contrast(min(in_use or conflicts))}. "
            "Tokenize the data with the model's tokenizer, or name the `model` that the data was made for."
        )
    if renamed := sorted(differing.intersection(used, theirs)):
        examples = some([contrast(id_) for id_ in renamed])
        warn(f"Some added tokens have other names, so check that they mean the same: {examples}.")
