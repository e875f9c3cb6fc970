"""Special tokens that came from the text itself."""

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import Tally, TokenizerInfo


def spelled_special_tokens(per_id: NDArray[np.int64], tally: Tally, info: TokenizerInfo) -> dict[str, int]:
    """How often a text corpus spells each special token, the commonest first; none with a count of 0.

    That is a token's count, less the copies that were put around each document.
    """
    num_framed = tally.num_documents - tally.num_empty - tally.num_skipped
    frame = info.prefix + info.suffix
    found = {
        token: int(per_id[id_]) - num_framed * frame.count(id_) for token, id_ in info.special_tokens.items()
    }
    return {token: count for token, count in sorted(found.items(), key=lambda item: -item[1]) if count > 0}
