"""`Bench` holds what the sections of the benchmark share: the inputs, the tokenizers and a way to run."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import prose
from benchmarks.agreement import digests_of, peer_documents, rayprep_documents
from benchmarks.described import Described
from benchmarks.download import GPT2
from benchmarks.inputs import Inputs, Texts, texts_in, write_texts
from benchmarks.measure import Cost, measure, median, python


@dataclass(frozen=True)
class Effort:
    """How often the benchmark measures, and on how many megabytes."""

    main_rounds: int
    """The rounds of rayprep and gigatoken on the whole corpus."""
    rounds: int
    tiktoken_mb: float
    slow_peers_mb: float
    prose_mb: float
    slow_prose_mb: float
    """The prose for the tokenizers that are not BPE."""


FULL = Effort(main_rounds=5, rounds=3, tiktoken_mb=250, slow_peers_mb=50, prose_mb=100, slow_prose_mb=20)
QUICK = Effort(main_rounds=3, rounds=1, tiktoken_mb=60, slow_peers_mb=8, prose_mb=40, slow_prose_mb=5)


@dataclass(frozen=True)
class Contender:
    command: list[str]
    documents: Callable[[Path], Iterable[np.ndarray]] = peer_documents
    """Reads the ids that the command wrote."""
    has_cache: bool = True
    """Whether it finds what earlier runs put in rayprep's cache of tokenizers."""


class Bench:
    def __init__(
        self, corpus: Path, scratch: Path, effort: Effort, tokenizers: list[str], prose_folder: Path | None
    ) -> None:
        self.inputs = Inputs(corpus, scratch)
        self.scratch = scratch
        self.output = scratch / "output"
        self.effort = effort
        self.bpe_tokenizers = list(dict.fromkeys([GPT2, *tokenizers]))
        self._prose_folder = prose_folder
        self._described: dict[str, Described] = {}
        self._cached: set[str] = set()

    def described(self, name: str) -> Described:
        if name not in self._described:
            self._described[name] = Described(name, self.scratch / f"tokenizer-{len(self._described)}")
        return self._described[name]

    def prose(self, megabytes: float, length: int = prose.LONG) -> Texts:
        """Write one file of prose, in documents of about `length` characters."""
        pieces = prose.distinct(prose.cut(prose.evenly_spaced(self._all_prose, megabytes), length))
        return write_texts(self.scratch / f"prose-{megabytes}-{length}", pieces, num_files=1)

    @functools.cached_property
    def _all_prose(self) -> list[str]:
        pieces = prose.cut(texts_in(self._prose_folder or self.inputs.corpus), prose.LONG)
        found = prose.distinct(pieces if self._prose_folder else filter(prose.is_prose, pieces))
        return found or sys.exit("found no long documents of prose; name a folder of them with --prose")

    def rayprep(self, source: Path, *options: object, tokenizer: str = GPT2) -> Contender:
        """Return rayprep's command, after making sure that the tokenizer is in rayprep's cache."""
        if tokenizer not in self._cached:
            self._cached.add(tokenizer)
            self.measure(self.rayprep(self.inputs.one_record.folder, tokenizer=tokenizer))
        arguments = source, "-o", self.output, "--tokenizer", tokenizer, *options
        return Contender(python("-m", "rayprep", "tokenize", *arguments), rayprep_documents)

    def measure(self, contender: Contender) -> Cost:
        return measure(
            contender.command, self.output, self.scratch / "cache" if contender.has_cache else None
        )

    def take_turns(
        self, contenders: dict[str, Contender], rounds: int, digests: dict[str, np.ndarray]
    ) -> Iterator[tuple[str, Cost]]:
        """Run each once in every round, so that a slow spell of the machine affects all alike.

        `digests` is filled with the digests of each contender's documents.
        """
        for _ in range(rounds):
            for name, contender in contenders.items():
                cost = self.measure(contender)
                print(f"    {name}: {cost.seconds:.2f} s", file=sys.stderr)
                if name not in digests:
                    digests[name] = digests_of(contender.documents(self.output))
                yield name, cost

    def run(
        self, contenders: dict[str, Contender], rounds: int
    ) -> tuple[dict[str, Cost], dict[str, np.ndarray]]:
        """Return each contender's median cost, and the digests of its documents."""
        costs: dict[str, list[Cost]] = {name: [] for name in contenders}
        digests: dict[str, np.ndarray] = {}
        for name, cost in self.take_turns(contenders, rounds, digests):
            costs[name].append(cost)
        return {name: median(measured) for name, measured in costs.items()}, digests
