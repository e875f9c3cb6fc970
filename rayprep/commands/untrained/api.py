"""`untrained` finds the tokens that the data uses but a model never learned."""

import os
from dataclasses import dataclass

import numpy as np

from rayprep.arguments import public
from rayprep.commands.untrained import UntrainedOptions
from rayprep.commands.untrained.embeddings import Findings, untrained_rows
from rayprep.commands.untrained.reset import free_folder, reset_rows, write_reset_copy
from rayprep.commands.untrained.vocabularies import Vocabulary, shared_vocabulary
from rayprep.commands.untrained.weights import Matrix, ModelFiles, embedding_matrices
from rayprep.corpus.counts import TokenCounts
from rayprep.corpus.reader import Corpus, stored_corpus
from rayprep.options import (
    PathLike,
)
from rayprep.storage import storage_errors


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
