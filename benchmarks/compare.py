"""Compare rayprep with other tools and with its bare engine, on a folder of JSONL with a `text` field.

    python -m benchmarks.download    # once; the benchmark itself uses no network
    python -m benchmarks.compare CORPUS [--quick] [--only whole prose] [--tokenizers NAME ...]

The sections:
    whole       whole commands and their steady rates: rayprep with and without Ray, and the gigatoken script
    peers       the same, and also tiktoken and the slow peers, which run on samples and are scaled up
    prose       one core, BPE tokenizers: rayprep, its bare engine and gigatoken
    one-record  a one-record job, against loading the tokenizer with transformers
    not-bpe     one core, XLM-R, T5 and BERT: rayprep and the reference
    formats     compressed text, Parquet and ready-made ids
    memory      the peak memory of one worker

Each figure is a median. The benchmark stops if ids differ, unless the reference shows that a peer is wrong.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import FULL, QUICK, Bench
from benchmarks.download import SMOLLM2
from benchmarks.measure import CPUS
from benchmarks.sections import formats, memory, one_core, one_record, whole

QUICK_SECTIONS = ["whole", "peers", "prose", "one-record", "not-bpe"]
SECTIONS = [*QUICK_SECTIONS, "formats", "memory"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--quick", action="store_true", help="fewer rounds, smaller samples, five sections")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, metavar="SECTION")
    parser.add_argument("--rounds", type=int, help="the number of rounds for every figure")
    parser.add_argument(
        "--tokenizers", nargs="+", default=[SMOLLM2], help="BPE tokenizers besides gpt2: hub names or folders"
    )
    parser.add_argument("--prose", type=Path, help="a folder of JSONL to use instead of the corpus's prose")
    parser.add_argument("--chart", type=Path, help="write the rates of the whole commands as an SVG")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    sys.modules["torch"] = None  # Otherwise transformers would spend seconds on importing it.
    effort = QUICK if arguments.quick else FULL
    if arguments.rounds:
        effort = replace(effort, main_rounds=arguments.rounds, rounds=arguments.rounds)
    chosen = set(arguments.only or (QUICK_SECTIONS if arguments.quick else SECTIONS))
    if "peers" in chosen:
        chosen.add("whole")
    sections = {
        "whole": lambda bench: whole.compare(bench, "peers" in chosen, arguments.chart),
        "prose": one_core.compare_bpe,
        "one-record": one_record.compare,
        "not-bpe": one_core.compare_others,
        "formats": formats.compare,
        "memory": memory.compare,
    }
    print(f"{CPUS} CPUs. Rounds: {effort.main_rounds} on the whole corpus, {effort.rounds} elsewhere.")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.corpus, Path(scratch), effort, arguments.tokenizers, arguments.prose)
        ratios = [ratio for name, compare in sections.items() if name in chosen for ratio in compare(bench)]
    if ratios:
        print(f"\n{'rayprep, side by side':<78}{'ratio':>6}  target", *ratios, sep="\n")


if __name__ == "__main__":
    main()
