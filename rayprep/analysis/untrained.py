"""`untrained` finds the tokens that the data uses but a model never learned."""

from dataclasses import dataclass

import numpy as np

from rayprep.analysis.embeddings import untrained_rows
from rayprep.analysis.weights import embedding_matrices
from rayprep.arguments import checks_arguments
from rayprep.corpus.counts import TokenCounts
from rayprep.corpus.reader import Corpus, stored_corpus
from rayprep.options import PathLike
from rayprep.storage import storage_errors


@dataclass(frozen=True)
class UntrainedToken:
    """A token that occurs in the data, and whose embedding looks untrained. `rayprep.untrained` lists them.

    Attributes:
        id: The token's id.
        token: The token as the tokenizer's vocabulary spells it.
        count: The number of times that it occurs in the data.
        reason: What is wrong, such as "input embedding is near zero".
    """

    id: int
    token: str
    count: int
    reason: str


@checks_arguments
def untrained(data: Corpus | TokenCounts | PathLike, *, model: PathLike) -> list[UntrainedToken]:
    """List the ids in the data whose input or output embedding looks untrained, in the order of their ids.

    An embedding looks untrained if it is missing, not finite, near zero, near the mean of all embeddings,
    or nearly a copy of another.

    Args:
        data: A corpus or its folder, or the result of `count`.
        model: A hub name, a folder or a safetensors file.

    Example:
        >>> for token in rayprep.untrained("tokens", model="distilbert/distilgpt2"):
        ...     print(token.id, token.count, token.reason)
    """
    counts = data if isinstance(data, TokenCounts) else stored_corpus(data).counts
    used = np.flatnonzero(counts.per_id).tolist()
    reasons: dict[int, list[str]] = {}
    with storage_errors():
        for role, matrix in embedding_matrices(model).items():
            faults, past_the_end = untrained_rows(matrix), f"is past the end of the {matrix.num_rows:,} rows"
            for id_ in used:
                if fault := past_the_end if id_ >= matrix.num_rows else faults.get(id_):
                    reasons.setdefault(id_, []).append(f"{role} embedding {fault}")
    if not reasons:
        return []
    spell = counts._load_tokenizer().convert_ids_to_tokens
    return [
        UntrainedToken(id_, spell(id_) or "", int(counts.per_id[id_]), "; ".join(reasons[id_]))
        for id_ in sorted(reasons)
    ]
