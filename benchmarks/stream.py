"""Compare the steady rates of `stream` and `tokenize`, on the same files and the same Ray.

    python -m benchmarks.stream FOLDER

Both spend the same few seconds starting workers, so a rate is measured between 20% and 80% of the tokens.
The stream's consumer takes every batch, with all three fields, and does nothing with it.
"""

import argparse
import statistics
import tempfile
import time
from typing import Any
from unittest import mock

import numpy as np

import rayprep
from benchmarks.measure import CPUS
from rayprep.work.progress import Progress
from rayprep.work.ray.session import cluster_cpus, connected

Samples = list[tuple[float, int]]
"""Each sample is a time, and the number of tokens done by then."""


def run_tokenize(corpus: str, **options: Any) -> Samples:
    samples, update = [(time.perf_counter(), 0)], Progress.update

    def record(progress: Progress, num_bytes: int, num_tokens: int) -> None:
        if progress.action == "tokenizing":
            samples.append((time.perf_counter(), num_tokens))
        update(progress, num_bytes, num_tokens)

    with tempfile.TemporaryDirectory() as output, mock.patch.object(Progress, "update", record):
        num_tokens = rayprep.tokenize(corpus, output, progress=False, **options).num_tokens
        return [*samples, (time.perf_counter(), num_tokens)]


def run_stream(corpus: str, **options: Any) -> Samples:
    samples = [(time.perf_counter(), 0)]
    for batch in rayprep.stream(corpus, **options):
        samples.append((time.perf_counter(), samples[-1][1] + batch["input_ids"].size))
    return samples


def steady_rate(samples: Samples) -> float:
    times, tokens = np.array(samples).T
    start, end = np.interp(tokens[-1] * np.array([0.2, 0.8]), tokens, times)
    return 0.6 * tokens[-1] / (end - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", help="a folder of text files, about 500 MB for each CPU")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--seq-len", type=int, default=2048)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    # Without `workers`, a small job would run on threads instead of Ray.
    common = {"tokenizer": args.tokenizer, "workers": CPUS}
    shape = common | {"seq_len": args.seq_len, "batch_size": args.batch_size}
    contenders = {
        "tokenize": lambda: run_tokenize(args.corpus, **common),
        "stream, concat": lambda: run_stream(args.corpus, **shape),
        "stream, best-fit": lambda: run_stream(args.corpus, strategy="best-fit", **shape),
    }
    with connected():
        print(f"Medians of {args.runs} on {cluster_cpus()} CPUs", flush=True)
        rounds = [{name: run() for name, run in contenders.items()} for _ in range(args.runs)]
    rates = {name: statistics.median(steady_rate(runs[name]) for runs in rounds) for name in contenders}
    for name, rate in rates.items():
        seconds = statistics.median(runs[name][-1][0] - runs[name][0][0] for runs in rounds)
        share = rate / rates["tokenize"]
        print(f"  {name:<18}{rate / 1e6:7.1f} M tokens/s{share:6.2f} of tokenize{seconds:7.1f} s in all")


if __name__ == "__main__":
    main()
