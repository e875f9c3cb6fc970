"""Compare steady rates on prose. Each run is a new process on one core, so its word caches are cold."""

import os
import statistics
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import numpy as np

from benchmarks.agreement import check_peer, peer_documents, rayprep_documents, require_same_ids
from benchmarks.bench import Bench, Contender
from benchmarks.download import NOT_BPE
from benchmarks.inputs import Texts
from benchmarks.measure import python
from benchmarks.prose import LONG, SHORT
from benchmarks.report import Ratio, label, show_header, show_row
from benchmarks.steady_job import Job


def compare_bpe(bench: Bench) -> list[Ratio]:
    prose = {length: bench.prose(bench.effort.prose_mb, length) for length in (LONG, SHORT)}
    names, ratios = ["rayprep", "engine", "gigatoken"], []
    show_header(f"One core, {prose[LONG].megabytes:.1f} MB of prose, MB/s", *names)
    for tokenizer in bench.bpe_tokenizers:
        rates = {length: steady_rates(bench, names, tokenizer, texts) for length, texts in prose.items()}
        for length, row in rates.items():
            show_row(f"{label(tokenizer)}, {length:,} characters", *row.values())
        long, short = rates[LONG], rates[SHORT]
        # Byte-level tokenizers have targets against their engine, and SentencePiece ones against gigatoken.
        targets = (None, None, 1) if bench.described(tokenizer).is_sentencepiece else (0.75, 0.55, None)
        figures = {
            f"{LONG:,} characters, against the bare engine": long["rayprep"] / long["engine"],
            f"{SHORT} characters, against its rate at {LONG:,}": short["rayprep"] / long["rayprep"],
            f"{LONG:,} characters, against gigatoken": long["rayprep"] / long["gigatoken"],
        }
        for (figure, value), target in zip(figures.items(), targets, strict=True):
            ratios.append(Ratio(f"Rate of {label(tokenizer)}, {figure}", value, at_least=target))
    return ratios


def compare_others(bench: Bench) -> list[Ratio]:
    prose, names, ratios = bench.prose(bench.effort.slow_prose_mb), ["rayprep", "reference"], []
    show_header(f"One core, {prose.megabytes:.1f} MB of prose, MB/s", *names)
    for tokenizer in NOT_BPE:
        ours, reference = steady_rates(bench, names, tokenizer, prose).values()
        show_row(label(tokenizer), ours, reference)
        ratios.append(
            Ratio(f"Rate of {label(tokenizer)}, against the reference", ours / reference, at_least=1)
        )
    return ratios


def steady_rates(bench: Bench, names: list[str], tokenizer: str, texts: Texts) -> dict[str, float]:
    described, seconds_file = bench.described(tokenizer), bench.scratch / "seconds"
    paths = [str(path) for path in (texts.folder, bench.inputs.one_record.folder, bench.output, seconds_file)]

    def contender(name: str) -> Contender:
        given = {"rayprep": tokenizer, "gigatoken": described.bare_file}.get(name, described.engines_file)
        job = msgspec.json.encode(Job(*paths, str(given), described.prefix, described.suffix)).decode()
        documents = rayprep_documents if name == "rayprep" else peer_documents
        return Contender(python("-m", "benchmarks.steady_job", name, job), documents)

    contenders = {name: contender(name) for name in names}
    seconds: dict[str, list[float]] = {name: [] for name in names}
    digests: dict[str, np.ndarray] = {}
    with one_core():
        for name, _ in bench.take_turns(contenders, bench.effort.rounds, digests):
            seconds[name].append(float(seconds_file.read_text()))
    if "gigatoken" in names:
        check_peer("gigatoken", digests.pop("gigatoken"), digests["rayprep"], texts, described)
    require_same_ids(digests)
    return {name: texts.megabytes / statistics.median(times) for name, times in seconds.items()}


@contextmanager
def one_core() -> Iterator[None]:
    """Pin this thread to one core. The processes that it starts inherit that."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
