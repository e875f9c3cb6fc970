"""`dedup` and `decontaminate`: one job, which copies a corpus without what a search has found.

    tokens  ->  words  ->  dedup/          near copies of earlier documents   ->  job.py writes the copy
                       ->  decontaminate/  quotations of a benchmark's items

A *word* is a 64-bit hash of its characters. Words and n-grams are held as `Documents`, with hashes for ids.
"""

from dataclasses import dataclass
from typing import Annotated

from rayprep.declarations import Help, Options
from rayprep.errors import require, whole_number
from rayprep.options import Corpora, FieldNames, InputsLike


@dataclass(frozen=True, kw_only=True)
class DedupOptions(Options):
    exact: Annotated[bool, Help("Remove only documents whose tokens are identical.")] = False
    threshold: Annotated[
        float,
        Help(
            "The least similarity of a duplicate: the Jaccard index of two documents' sets of word 5-grams.",
            "X",
        ),
    ] = 0.8
    against: Annotated[
        Corpora | None, Help("Other corpora. Whatever they already have is removed too.", "CORPUS...")
    ] = None

    def __post_init__(self) -> None:
        require(
            not (self.exact and self.threshold != DedupOptions.threshold),
            "`exact` and `threshold` contradict each other; give only one",
        )
        require(0.1 <= self.threshold <= 1, f"`threshold` must be from 0.1 to 1, not {self.threshold:g}")


@dataclass(frozen=True, kw_only=True)
class DecontaminationOptions(Options):
    benchmark: Annotated[
        InputsLike,
        Help("Any inputs that `tokenize` reads. A file is a benchmark, and a record an item.", "PATH..."),
    ]
    fields: Annotated[
        FieldNames | None, Help('The fields that hold an item\'s text. The default is "text".', "A,B")
    ] = None
    ngram: Annotated[
        int,
        Help(
            "The number of words in a row that a document must share with an item. A shorter field must "
            "occur whole.",
            "N",
        ),
    ] = 13
    boilerplate: Annotated[
        int | None,
        Help(
            "Ignore a part of an item that more than this many documents have without the rest. The "
            "default is 1,000, or a fifth of a smaller corpus.",
            "N",
        ),
    ] = None

    def __post_init__(self) -> None:
        require(whole_number("ngram", self.ngram, minimum=1) <= 1000, "`ngram` must be at most 1000")
        if self.boilerplate is not None:
            whole_number("boilerplate", self.boilerplate, minimum=1)
