"""`Bench` runs the compared tools on prepared inputs, and records what each run cost."""

import functools
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from tokenizers import Tokenizer, processors

import rayprep
from benchmarks import peers
from benchmarks.inputs import Inputs
from benchmarks.measure import CPUS, Cost, measure, median, python
from rayprep.tokenizer.loading import load_tokenizer
from rayprep.tokenizer.spec import EncodingOptions, TokenizerSpec, describe

GPT2 = "openai-community/gpt2"


@dataclass(frozen=True)
class Run:
    tool: str = "rayprep"
    size: str = "whole"
    tokenizer: str = GPT2
    format: str = "jsonl"
    workers: int = CPUS


class Bench:
    def __init__(self, inputs: Inputs, rounds: int) -> None:
        self.inputs = inputs
        self.rounds = rounds
        self.costs: dict[Run, Cost] = {}
        self.digests: dict[Run, int] = {}

    def run(self, runs: Iterable[Run]) -> None:
        """Measure each run once in every round, so that a slow spell of the machine affects all alike."""
        costs: dict[Run, list[Cost]] = {run: [] for run in runs if run not in self.costs}
        output = self.inputs.root / "output"
        for _ in range(self.rounds):
            for run, measured in costs.items():
                measured.append(measure(self._command(run, output), output))
                print(f"    {run}: {measured[-1].seconds:.1f} s", file=sys.stderr)
                if run not in self.digests:
                    ours = run.tool == "rayprep"
                    self.digests[run] = digest(rayprep.load(output) if ours else peers.documents_in(output))
        self.costs |= {run: median(measured) for run, measured in costs.items()}

    def require_same_ids(self, *runs: Run) -> None:
        if len({self.digests[run] for run in runs}) > 1:
            sys.exit(f"These gave different ids: { {run: self.digests[run] for run in runs} }")

    def _command(self, run: Run, output: Path) -> list[str]:
        source = self.inputs.path(run.size, peers.FORMATS.get(run.tool, run.format))
        if run.tool == "rayprep":
            options = ["-o", output, "--tokenizer", run.tokenizer, "--workers", run.workers]
            return python("rayprep", "tokenize", source, *options)
        tokenizer = self._file_with_eos(run.tokenizer) if run.tool == "datatrove" else run.tokenizer
        return python("benchmarks.peers", run.tool, source, output, tokenizer)

    def _file_with_eos(self, name: str) -> Path:
        spec, path = spec_of(name), self.inputs.root / "tokenizer.json"
        before, after = ([f"id{id_}" for id_ in ids] for ids in (spec.info.prefix, spec.info.suffix))
        tokenizer = Tokenizer.from_str(spec.pipeline)
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[*before, "$A", *after],
            special_tokens=[(f"id{id_}", id_) for id_ in {*spec.info.prefix, *spec.info.suffix}],
        )
        tokenizer.save(str(path))
        return path


@functools.cache
def spec_of(name: str) -> TokenizerSpec:
    return describe(load_tokenizer(name), EncodingOptions())


def digest(documents: Iterable[Any]) -> int:
    """Return a digest of the documents that ignores their order, since each tool writes its own order."""
    return sum(xxhash.xxh3_64_intdigest(np.asarray(ids, np.int32).tobytes()) for ids in documents) % 2**64
