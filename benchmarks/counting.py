"""Counting a dataset that is already tokenized, on one core: rayprep against `datasets.map`.

python -m benchmarks.counting TOKENS    # a folder that `rayprep tokenize` wrote
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import numpy as np

import rayprep

ROUNDS = 3


def count_with_map(dataset: datasets.Dataset, vocab_size: int) -> Any:
    per_id = np.zeros(vocab_size, np.int64)

    def add(batch: dict[str, Any]) -> None:
        for ids in batch["input_ids"]:
            np.add.at(per_id, ids, 1)

    dataset.map(add, batched=True)
    return per_id


def main(tokens: Path, scratch: Path) -> None:
    datasets.disable_progress_bars()
    corpus = rayprep.load(tokens)
    rayprep.export(corpus, scratch / "parquet", to="parquet", workers=0, progress=False)
    dataset = datasets.Dataset.from_parquet(f"{scratch}/parquet/**/*.parquet", cache_dir=str(scratch))
    vocab_size, options = len(corpus.counts.per_id), {"workers": 0, "progress": False}
    contenders = {
        "rayprep.count": lambda: rayprep.count(dataset, tokenizer=tokens / "tokenizer", **options).per_id,
        "datasets.map with np.add.at": lambda: count_with_map(dataset, vocab_size),
        "the same, in NumPy format": lambda: count_with_map(dataset.with_format("numpy"), vocab_size),
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, count in contenders.items():
            started = time.perf_counter()
            per_id = count()
            seconds[name].append(time.perf_counter() - started)
            np.testing.assert_array_equal(per_id, corpus.counts.per_id)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, taken in medians.items():
        rate = corpus.num_tokens / taken / 1e6
        print(f"{name:<30}{rate:8.1f} M tokens/s{taken / medians['rayprep.count']:8.1f}x the time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
