"""Time the bare engine on text that is already in memory. This is the limit of rayprep's speed."""

import multiprocessing
import os
import time
from pathlib import Path
from typing import Any

from benchmarks.inputs import jsonl_files, records_of
from rayprep.tokenizer.engines import ONE_THREAD

BATCH_BYTES = 2 << 20


def bare_seconds(folder: Path, pipeline: str, processes: int) -> float:
    """Divide the batches among processes that start together, and return their average time."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(processes) as pool:
        start = manager.Barrier(processes)
        shares = [(folder, pipeline, slice(rank, None, processes), start) for rank in range(processes)]
        return sum(pool.starmap(_encode, shares, chunksize=1)) / processes


def _encode(folder: Path, pipeline: str, share: slice, start: Any) -> float:
    os.environ.update(ONE_THREAD)
    import fastokens

    batches: list[list[str]] = []
    room = 0
    for file in jsonl_files(folder):
        for line, text in records_of(file):
            if room <= 0:
                batches.append([])
                room = BATCH_BYTES
            batches[-1].append(text)
            room -= len(line)
    tokenizer = fastokens.Tokenizer.from_json_str(pipeline)
    start.wait()
    started = time.perf_counter()
    for batch in batches[share]:
        tokenizer.encode_batch_flat(batch, False, False)
    return time.perf_counter() - started
