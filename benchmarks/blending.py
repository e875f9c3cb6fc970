"""Measure `blend`. CORPUS is a folder of JSONL files with a `text` field.

    python -m benchmarks.blending CORPUS [--rounds N] [--only SECTION]

whole   Compares a shuffle of the whole corpus with `tokenize`, and with datatrove's merger.
scale   Gives one worker ten times the documents.

Each figure is the median of the rounds. The tokenizer is cached, which makes `tokenize` harder to beat.
"""

from pathlib import Path

import rayprep
from benchmarks.cleaning_inputs import short_documents, whole_words, write_ids
from benchmarks.commands import (
    NO_RAY,
    Job,
    costs_of,
    job,
    output_of,
    print_costs,
    run_sections,
    tokenize,
    tokenized,
)
from benchmarks.inputs import Inputs
from benchmarks.measure import CPUS, python

SCALE_DOCUMENTS = 2_000_000, 20_000_000
ON_RAY = "--workers", CPUS

MERGE = """
import sys
from datatrove.pipeline.tokens import DocumentTokenizerMerger
DocumentTokenizerMerger(*sys.argv[1:], "merged", seed=0, progress=False).run()
"""


def merger(corpus: Path) -> Job:
    """datatrove's merger interleaves files at random, and keeps the order within each."""
    exported = output_of(job("export", corpus, "--to", "datatrove", *NO_RAY))
    output = corpus.with_name(f"{corpus.name}-merged")
    return Job(python("-c", MERGE, exported, output), output)


def num_documents(output: Path) -> int:
    if indexes := list(output.glob("*.ds.index")):
        return sum(index.stat().st_size for index in indexes) // 8
    return len(rayprep.load(output))


def whole(inputs: Inputs, rounds: int) -> None:
    tokens, cache = tokenize(inputs.whole.folder), inputs.root / "cache"
    costs_of([tokens], 1, cache)
    corpus = tokens.output
    validation = output_of(job("blend", corpus, "--tokens", "10M", suffix="-validation"))
    jobs = {
        "tokenize": tokens,
        "blend": job("blend", corpus),
        "blend --exclude": job("blend", corpus, "--exclude", validation, suffix="-exclude"),
        "blend --tokens 10M": job("blend", corpus, "--tokens", "10M", suffix="-subset"),
        "datatrove's merger": merger(corpus),
        "tokenize, on Ray": tokenize(inputs.whole.folder, *ON_RAY),
        "blend, on Ray": job("blend", corpus, *ON_RAY),
    }
    print(f"{inputs.whole.megabytes:,.0f} MB on {CPUS} CPUs")
    print_costs(jobs, costs_of(list(jobs.values()), rounds, cache), "documents", num_documents)


def scale(inputs: Inputs, rounds: int) -> None:
    rows, jobs = short_documents(max(SCALE_DOCUMENTS), list(whole_words())), {}
    for count in SCALE_DOCUMENTS:
        corpus = tokenized(write_ids(inputs.root / f"short-{count}", rows[:count]), "--ids-field", "ids")
        validation = output_of(job("blend", corpus, "--tokens", "1M", suffix="-validation"))
        jobs[count] = {
            "blend": job("blend", corpus, *NO_RAY),
            "blend --exclude": job("blend", corpus, "--exclude", validation, *NO_RAY, suffix="-exclude"),
            "datatrove's merger": merger(corpus),
        }
    print("One process")
    for name in jobs[min(SCALE_DOCUMENTS)]:
        pair = {f"{name}, {count:,}": each[name] for count, each in jobs.items()}
        print_costs(pair, costs_of(list(pair.values()), rounds), "documents", num_documents)


if __name__ == "__main__":
    run_sections(__doc__, {"whole": whole, "scale": scale})
