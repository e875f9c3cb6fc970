"""Compare how fast rayprep and `datasets.map` count the ids of a tokenized dataset, on one core.

python -m benchmarks.counting TOKENS    # a folder that `rayprep tokenize` wrote
"""

import functools
import statistics
import time
import timeit
from pathlib import Path
from typing import Any

import datasets
import numpy as np

import rayprep
from benchmarks.script import run_script


def count_with_map(dataset: datasets.Dataset, vocab_size: int) -> Any:
    per_id = np.zeros(vocab_size, np.int64)

    def add(batch: dict[str, Any]) -> None:
        for ids in batch["input_ids"]:
            np.add.at(per_id, ids, 1)

    dataset.map(add, batched=True)
    return per_id


def main(tokens: Path, scratch: Path, rounds: int) -> None:
    datasets.disable_progress_bars()
    corpus = rayprep.load(tokens)
    rayprep.export(corpus, scratch / "parquet", to="parquet", workers=0, progress=False)
    dataset = datasets.Dataset.from_parquet(f"{scratch}/parquet/**/*.parquet", cache_dir=str(scratch))
    vocab_size = len(corpus.counts.per_id)

    def count_with_rayprep(rows: datasets.Dataset) -> Any:
        return rayprep.count(rows, tokenizer=tokens / "tokenizer", workers=0, progress=False).per_id

    one_row = functools.partial(count_with_rayprep, dataset.take(1))
    fixed = min(timeit.repeat(one_row, number=1, repeat=3))  # The first call also imports transformers.
    contenders = {
        "rayprep.count": lambda: count_with_rayprep(dataset),
        "datasets.map with np.add.at": lambda: count_with_map(dataset, vocab_size),
        "the same, in NumPy format": lambda: count_with_map(dataset.with_format("numpy"), vocab_size),
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, count in contenders.items():
            started = time.perf_counter()
            per_id = count()
            seconds[name].append(time.perf_counter() - started)
            np.testing.assert_array_equal(per_id, corpus.counts.per_id)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    medians["the first, less its set-up"] = medians["rayprep.count"] - fixed
    for name, taken in medians.items():
        rate = corpus.num_tokens / taken / 1e6
        print(f"{name:<30}{rate:8.1f} M tokens/s{taken / medians['rayprep.count']:8.1f}x the time")


if __name__ == "__main__":
    run_script(main, __doc__, "tokens")
