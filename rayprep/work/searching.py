"""A search of a corpus for the documents to remove."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from rayprep.corpus.buckets import BucketWriter
from rayprep.corpus.manifest import TOKENIZER, ShardEntry, Step
from rayprep.corpus.removals import Removal
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.curation.pairs import Records
from rayprep.curation.vocabulary import Vocabulary
from rayprep.documents import Occurrences
from rayprep.errors import require
from rayprep.storage import Location, digest
from rayprep.tokenizer.token_bytes import token_bytes
from rayprep.work.driver import Phase
from rayprep.work.runner import Report
from rayprep.work.stages import NumberedTask, Stages

SEARCH_VERSION = 2
"""Raise this when a search finds other documents, or stores other records. A rerun then starts again."""


@dataclass(frozen=True)
class Verdict:
    """What a search found in one shard."""

    removals: Sequence[Removal]
    dropped: Counter[str]
    warnings: dict[str, Occurrences]


class Search(Stages, ABC):
    """Finds the documents to remove."""

    command: str
    suffix: str
    """The suffix of the file that lists a shard's removals."""
    found: np.dtype[Any]
    """The type of the records that the search's last phase leaves for each shard."""

    def __init__(
        self,
        corpora: list[StoredCorpus],
        tokenizer: Tokenizer,
        settings: dict[str, Any],
        other_inputs: Any = None,
    ) -> None:
        self.corpora, self.corpus, self.settings = corpora, corpora[0], settings
        """The first corpus is the one to clean."""
        tokens = token_bytes(tokenizer, self.corpus.manifest.tokenizer.vocab_size)
        self.vocabulary = Vocabulary(tokens)
        self.step_number = len(self.corpus.manifest.steps or ())
        self.revision = digest(
            [SEARCH_VERSION, [corpus.manifest for corpus in corpora], settings, other_inputs]
        )

    @abstractmethod
    def phases(self) -> list[Phase]:
        """Plan the search. The job adds a last task, `settle`."""

    @abstractmethod
    def verdict(self, found: Records, first_document: int) -> Verdict:
        """Describe the records of the shard that starts with this document."""

    @abstractmethod
    def describe(self, root: Location, shards: list[ShardEntry]) -> tuple[Step, dict[str, bytes], list[str]]:
        """Return the manifest's step, what to append to the corpus's own files, and any warnings."""

    @abstractmethod
    def settled(self, drafts: ShardDrafts) -> Iterator[Records]:
        """Yield the records of all removals, in the order of the documents."""

    def settle(self, task: NumberedTask, drafts: ShardDrafts, report: Report) -> None:
        writer = BucketWriter(drafts, len(self.corpus.shards))
        for found in self.settled(drafts):
            writer.write(found, self.corpus.first_documents.searchsorted(found["document"], side="right") - 1)
        writer.finish()


def tokenizer_of(corpus: StoredCorpus) -> Tokenizer:
    """Load only the pipeline, which spares the seconds of importing transformers."""
    name = f"{TOKENIZER}/tokenizer.json"
    require(name in corpus.manifest.files, f"{corpus.root} has no {name}, so its words cannot be read")
    return Tokenizer.from_buffer(corpus.read(name))
