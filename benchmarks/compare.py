"""Compare rayprep with other tools and with the bare engine, on a folder of JSONL with a `text` field.

    python -m benchmarks.compare CORPUS [--rounds 3] [--only peers engine] [--tokenizers NAME ...]

Each figure is the median of several runs of a whole command, on the same CPUs. The other tools (the peers)
would take hours on a large corpus, so they run on a tenth of it and on a tiny input. Those two runs give
a tool's fixed cost and its rate, from which its time for the whole corpus is estimated.
"""

import argparse
import statistics
import tempfile
from dataclasses import astuple, replace
from pathlib import Path

from benchmarks.bench import GPT2, Bench, Run, spec_of
from benchmarks.chart import bar_chart
from benchmarks.engine import bare_seconds
from benchmarks.inputs import prepare
from benchmarks.measure import CPUS, Cost
from benchmarks.peers import FORMATS
from rayprep.tokenizer.engine_choice import Engines
from rayprep.tokenizer.engines import FastEngine

TOKENIZERS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "google-bert/bert-base-uncased"]
SECTIONS = ["peers", "engine", "fixed", "formats", "tokenizers"]
OURS = Run()


def samples(run: Run) -> list[Run]:
    return [replace(run, size="tenth"), replace(run, size="tiny")]


def scaled_up(bench: Bench, run: Run) -> Cost:
    """Estimate the cost of the whole corpus from the two samples, assuming that memory does not grow."""
    sizes = bench.inputs.text_bytes
    scale = (sizes["whole"] - sizes["tiny"]) / (sizes["tenth"] - sizes["tiny"])
    tenth, tiny = (bench.costs[sample] for sample in samples(run))
    seconds = tiny.seconds + (tenth.seconds - tiny.seconds) * scale
    cpu_seconds = tiny.cpu_seconds + (tenth.cpu_seconds - tiny.cpu_seconds) * scale
    return replace(tenth, seconds=seconds, cpu_seconds=cpu_seconds)


def show(title: str, rows: dict[str, Cost], num_bytes: int) -> None:
    """Print a table of costs, each with its ratio to the cost in the first row."""
    print(f"\n{title:<44}{'MB/s':>7}{'wall':>18}{'CPU':>18}{'memory':>18}")
    first = astuple(next(iter(rows.values())))
    for name, cost in rows.items():
        amounts = f"{cost.seconds:.1f} s", f"{cost.cpu_seconds:.1f} s", f"{cost.memory / 1e9:.2f} GB"
        ratios = [mine / theirs for mine, theirs in zip(astuple(cost)[:3], first, strict=False)]
        cells = "".join(f"{text:>10}{ratio:7.2f}x" for text, ratio in zip(amounts, ratios, strict=True))
        print(f"  {name:<42}{num_bytes / cost.seconds / 1e6:7.2f}{cells}", flush=True)


def compare_with_peers(bench: Bench, chart: Path | None) -> None:
    tools, sizes = ["rayprep", *FORMATS], bench.inputs.text_bytes
    bench.run([OURS, *(sample for tool in tools for sample in samples(Run(tool)))])
    bench.require_same_ids(*(Run(tool, "tenth") for tool in tools))
    show("A tenth, gpt2; the ids agree", {t: bench.costs[Run(t, "tenth")] for t in tools}, sizes["tenth"])
    whole = {"rayprep": bench.costs[OURS]} | {tool: scaled_up(bench, Run(tool)) for tool in FORMATS}
    show("The whole, gpt2; the peers scaled up", whole, sizes["whole"])
    print(f"  rayprep's largest actor: {bench.costs[OURS].actor_memory / 1e9:.2f} GB")
    if chart:
        rates = {tool: sizes["whole"] / cost.seconds / 1e6 for tool, cost in whole.items()}
        chart.write_text(bar_chart(f"Text to stored gpt2 tokens, whole command, {CPUS} cores", rates))


def compare_with_the_engine(bench: Bench) -> None:
    """Compare steady rates. They cover the last nine tenths of the corpus, so they leave out start-up."""
    inputs, pipeline = bench.inputs, spec_of(GPT2).pipeline
    megabytes = (inputs.text_bytes["whole"] - inputs.text_bytes["tenth"]) / 1e6
    print(f"\n{'Steady MB/s, gpt2':<20}{'bare engine':>12}{'rayprep':>10}{'share':>8}")
    shares = []
    for workers in 1, 2:
        whole, tenth = runs = [Run(size=size, workers=workers) for size in ("whole", "tenth")]
        bench.run(runs)
        bench.require_same_ids(whole, Run(workers=1))
        ours = megabytes / (bench.costs[whole].seconds - bench.costs[tenth].seconds)
        bare = megabytes / statistics.median(
            bare_seconds(inputs.path("whole"), pipeline, workers)
            - bare_seconds(inputs.path("tenth"), pipeline, workers)
            for _ in range(bench.rounds)
        )
        shares.append(ours / bare)
        print(f"  {f'{workers} at once':<18}{bare:12.1f}{ours:10.1f}{shares[-1]:8.0%}", flush=True)
    print(f"  two workers against one, relative to two bare processes: {shares[1] / shares[0]:.0%}")


def compare_fixed_costs(bench: Bench) -> None:
    runs = [Run("empty Ray Data job", "tiny"), Run(size="tiny")]
    bench.run(runs)
    show("A tiny job", {run.tool: bench.costs[run] for run in runs}, bench.inputs.text_bytes["tiny"])


def compare_formats(bench: Bench) -> None:
    runs = [Run(format=format) for format in ("jsonl", "zst", "parquet")]
    bench.run(runs)
    bench.require_same_ids(*runs)
    rows = {run.format: bench.costs[run] for run in runs}
    show("Formats, gpt2; the ids agree", rows, bench.inputs.text_bytes["whole"])


def compare_tokenizers(bench: Bench, names: list[str], peer: str) -> None:
    """Time each tokenizer that uses fastokens on the whole corpus.

    A tokenizer that fastokens cannot run directly is also compared with a peer, on a tenth of the corpus.
    """
    engines = {name: Engines(spec_of(name)).chosen for name in names}
    runs = [
        Run(tokenizer=name) for name in [GPT2, *names] if name == GPT2 or engines[name].name == "fastokens"
    ]
    bench.run(runs)
    rows = {run.tokenizer[-42:]: bench.costs[run] for run in runs}
    show("Tokenizers", rows, bench.inputs.text_bytes["whole"])
    for name in (name for name in names if type(engines[name]) is not FastEngine):
        runs = [Run(tool, "tenth", name) for tool in ("rayprep", peer)]
        bench.run(runs)
        bench.require_same_ids(*runs)
        rows = {run.tool: bench.costs[run] for run in runs}
        show(f"A tenth, {name[-34:]}", rows, bench.inputs.text_bytes["tenth"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--tokenizers", nargs="+", default=TOKENIZERS, help="hub names or folders")
    parser.add_argument("--peer", choices=FORMATS, default="datasets.map", help="for the other tokenizers")
    parser.add_argument("--chart", type=Path, help="write the peers' rates as an SVG")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(prepare(arguments.corpus, Path(scratch)), arguments.rounds)
        print(f"{bench.inputs.text_bytes['whole'] / 1e6:.0f} MB of text, {CPUS} CPUs, {bench.rounds} rounds")
        sections = {
            "peers": lambda: compare_with_peers(bench, arguments.chart),
            "engine": lambda: compare_with_the_engine(bench),
            "fixed": lambda: compare_fixed_costs(bench),
            "formats": lambda: compare_formats(bench),
            "tokenizers": lambda: compare_tokenizers(bench, arguments.tokenizers, arguments.peer),
        }
        for name in arguments.only:
            sections[name]()


if __name__ == "__main__":
    main()
