"""`untrained`: the ids in the data whose embeddings a model never trained.

    weights.py  ->  embeddings.py  ->  api.py (a list of tokens)  ->  reset.py (a fixed copy of the model)

- A *row* of an embedding matrix is the vector of one token id. It has nothing to do with a packed row.
- A *dead cluster* is a tight group of rows that were never trained. Its *seeds* reveal it.
"""

from dataclasses import dataclass
from typing import Annotated

from rayprep.declarations import Help, Options
from rayprep.options import PathLike


@dataclass(frozen=True, kw_only=True)
class UntrainedOptions(Options):
    model: Annotated[PathLike, Help("A hub name, a folder or a safetensors file.", "NAME_OR_PATH")]
    fix: Annotated[
        PathLike | None,
        Help(
            "A new or empty local folder. It gets a copy of the model in which the listed embeddings "
            "start from the mean of the trained ones. The result then describes that copy.",
            "DIR",
        ),
    ] = None
