"""`untrained` finds the tokens that the data uses but a model never learned."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rayprep.arguments import public
from rayprep.commands.untrained import UntrainedOptions
from rayprep.commands.untrained.embeddings import Findings, untrained_rows
from rayprep.commands.untrained.reset import free_folder, reset_rows, write_reset_copy
from rayprep.commands.untrained.weights import Matrix, ModelFiles, embedding_matrices
from rayprep.corpus.counts import TokenCounts
from rayprep.corpus.reader import Corpus, stored_corpus
from rayprep.errors import RayprepError, warn
from rayprep.options import (
    PathLike,
)
from rayprep.storage import storage_errors
from rayprep.terminal import plural, some
from rayprep.tokenizer.loading import VOCABULARIES, load_tokenizer
from rayprep.tokenizer.spans import token_bytes

# MERGED analysis/vocabularies
# A model's rows say nothing about the data unless each id means the same token to both.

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


# MERGED analysis/untrained


@dataclass(frozen=True)
class UntrainedToken:
    """A token that occurs in the data, and whose embedding looks untrained. `rayprep.untrained` lists them.

    Attributes:
        id: The token's id.
        token: The token as the tokenizer's vocabulary spells it, or "" if the tokenizer does not load.
        count: The number of times that it occurs in the data.
        reason: What is wrong, such as "input embedding is near zero".
        is_reset: Whether `fix` has reset the embedding. That is no fault, but it is still to be trained.
    """

    id: int
    token: str
    count: int
    reason: str
    is_reset: bool = False


@public
def untrained(data: Corpus | TokenCounts | PathLike, *, options: UntrainedOptions) -> list[UntrainedToken]:
    """List the ids in the data whose input or output embedding looks untrained, in the order of their ids.

    An embedding looks untrained if it is missing, not finite, near zero, near the mean of all embeddings,
    nearly a copy of another, or among embeddings that were never trained. A model whose tokenizer has
    another vocabulary than the data's is refused.

    Args:
        data: A corpus or its folder, or the result of `count`.

    Example:
        >>> for token in rayprep.untrained("tokens", model="distilbert/distilgpt2"):
        ...     print(token.id, token.count, token.reason)
    """
    counts = data if isinstance(data, TokenCounts) else stored_corpus(data).counts
    used = np.flatnonzero(counts.per_id).tolist()
    with storage_errors():
        target = None if options.fix is None else free_folder(options.fix)
        files = ModelFiles(os.path.expanduser(options.model))
        matrices = embedding_matrices(files)
        vocabulary = shared_vocabulary(counts, files, used)
        if target:
            findings = {matrix: _examine(matrix, vocabulary) for matrix in matrices.values()}
            files = write_reset_copy(files, findings, used, target)
            matrices = embedding_matrices(files)

        reasons: dict[int, list[str]] = {}
        faulty = set()
        for role, matrix in matrices.items():
            faults, reset = _examine(matrix, vocabulary).faults, reset_rows(files, matrix)
            for id_ in used:
                if id_ in reset:
                    reason = "was reset, and is still to be trained"
                elif id_ in faults or id_ >= matrix.num_rows:
                    reason = faults.get(id_, f"is past the end of the {matrix.num_rows:,} rows")
                    faulty.add(id_)
                else:
                    continue
                reasons.setdefault(id_, []).append(f"{role} embedding {reason}")
    return [
        UntrainedToken(
            id_, vocabulary.tokens.get(id_, ""), int(counts.per_id[id_]), "; ".join(why), id_ not in faulty
        )
        for id_, why in sorted(reasons.items())
    ]


def _examine(matrix: Matrix, vocabulary: Vocabulary) -> Findings:
    unreachable = [*vocabulary.unreachable, *range(vocabulary.size, matrix.num_rows)]
    found = untrained_rows(matrix, unreachable, vocabulary.added)
    # Such a row only pads the matrix. It may look like any other, if it still has its random first values.
    spare = [id_ for id_ in vocabulary.unknown_to_model if id_ < matrix.num_rows]
    faults = dict.fromkeys(spare, "belongs to no token of the model's own tokenizer") | found.faults
    return Findings(faults, found.originals.difference(spare))
