"""A text can spell a special token, such as `<|endoftext|>`. This module counts how often that happened."""

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import Kind, Tally, TokenizerInfo


def spelled_special_tokens(
    per_id: NDArray[np.int64], tally: Tally, info: TokenizerInfo, kind: Kind
) -> dict[str, int] | None:
    """Return how often the texts spell each special token, the commonest first, leaving out counts of 0.

    That is a token's count, less the copies that were put around each document. It is None where it cannot
    be known: ready-made ids come without their text, and a chat template writes special tokens itself.
    """
    if kind.has_masks or not tally.num_bytes:
        return None
    frame = info.prefix + info.suffix
    found = {
        token: int(per_id[id_]) - tally.num_tokenized * frame.count(id_)
        for token, id_ in info.special_tokens.items()
    }
    return {token: count for token, count in sorted(found.items(), key=lambda item: -item[1]) if count > 0}
