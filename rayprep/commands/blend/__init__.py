"""`blend`. Its job never holds the order of the whole corpus, which each document's key defines.

    drawing.py                         ->   shuffling.py                      ->   job.py
    which documents are left out, and       scatters the copies into buckets,      writes the
    how many copies of each are taken       and sorts each bucket by key           manifest

A *source* is a corpus that documents are taken from, and its *quota* is the number of tokens to take. An
*epoch* has one copy of each document of a source that is not excluded. A quota is some whole epochs, and then
a *draw*: the documents with the lowest random *tickets*. A copy's *key* decides its place in the blend.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from rayprep.declarations import Help, Options, Without
from rayprep.errors import whole_number
from rayprep.options import Corpora, ResumeOptions

SourceCorpora = Annotated[Corpora, Help("The sources: corpora, or folders inside them.", "CORPUS...")]
BlendResuming = Annotated[ResumeOptions, Without(("prune",))]


@dataclass(frozen=True, kw_only=True)
class BlendOptions(Options):
    weights: Annotated[
        Iterable[float] | None,
        Help(
            "Each source's share of the tokens. Only the proportions matter. The default is their sizes.",
            "W,W",
        ),
    ] = None
    tokens: Annotated[
        int | None,
        Help(
            "The size of the blend. Each source gives a random subset, or is repeated evenly if it is "
            "too small. The default is as many as can be taken without a repeat.",
            "SIZE",
        ),
    ] = None
    exclude: Annotated[
        Corpora | None,
        Help("Other corpora. A document is left out if one of theirs has the same tokens.", "CORPUS..."),
    ] = None
    seed: Annotated[int, Help("The seed of the subset and of the order.", "N")] = 0
    no_shuffle: Annotated[bool, Help("Keep the documents in their order, one source after another.")] = False
    shard_tokens: Annotated[
        int | None,
        Help("Put about this many tokens in a shard. The default is from 100 million to a billion.", "SIZE"),
    ] = None

    def __post_init__(self) -> None:
        for name, minimum in ("tokens", 1), ("seed", 0), ("shard_tokens", 1):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, minimum=minimum))
