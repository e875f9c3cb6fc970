"""Run one contender in this process, and write the seconds that it took without its set-up to a file.

python -m benchmarks.steady_job CONTENDER JOB_AS_JSON
"""

import gc
import os
import pickle
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import msgspec
import numpy as np

CHUNK_CHARACTERS = 1 << 20


class Job(msgspec.Struct):
    source: str
    one_record: str
    output: str
    seconds_file: str
    tokenizer: str
    """A name for rayprep, a tokenizer.json for gigatoken, and pickled `Engines` for the engines."""
    prefix: list[int]
    suffix: list[int]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def run_rayprep(job: Job) -> float:
    """Subtract the time of a one-record job. Like the other contenders, load the tokenizer only once."""
    import rayprep
    from rayprep.tokenizer.prepared import prepare_tokenizer
    from rayprep.tokenizer.spec import EncodingOptions

    prepared = prepare_tokenizer(job.tokenizer, EncodingOptions())
    _ = prepared.engines.chosen  # A one-record job would not build it.

    def seconds(source: str) -> float:
        options = {"tokenizer": job.tokenizer, "workers": 0, "progress": False}
        shutil.rmtree(job.output, ignore_errors=True)
        gc.collect()  # Otherwise this job might pay for freeing the previous job's tokenizer.
        return timed(lambda: rayprep.tokenize(source, job.output, **options))[0]

    with patch("rayprep.work.inputs.prepare_tokenizer", return_value=prepared):
        _, set_up, whole = map(seconds, [job.one_record, job.one_record, job.source])
    return whole - set_up


def run_gigatoken(job: Job) -> float:
    import gigatoken

    from benchmarks.gigatoken_script import tokenize

    tokenizer, output = gigatoken.Tokenizer(job.tokenizer), Path(job.output)
    tokenize(tokenizer, Path(job.one_record), output, job.prefix, job.suffix)  # This finishes the set-up.
    shutil.rmtree(output)
    return timed(lambda: tokenize(tokenizer, Path(job.source), output, job.prefix, job.suffix))[0]


def run_engine(job: Job, which: str) -> float:
    """Time only the encoding of text that is in memory. The ids are stored afterwards, to be compared."""
    from benchmarks.gigatoken_script import write_framed
    from benchmarks.inputs import texts_in
    from rayprep.tokenizer.engines import ONE_THREAD

    os.environ.update(ONE_THREAD)
    engine = getattr(pickle.loads(Path(job.tokenizer).read_bytes()), which)
    engine.encode(list(texts_in(Path(job.one_record))))  # This finishes the set-up.
    texts = list(texts_in(Path(job.source)))
    step = max(CHUNK_CHARACTERS * len(texts) // sum(map(len, texts)), 1)
    seconds, chunks = timed(lambda: [engine.encode(texts[i : i + step]) for i in range(0, len(texts), step)])
    ids = np.concatenate([chunk.ids for chunk in chunks]).astype(np.uint32)
    offsets = np.cumsum(np.concatenate([[0], *(chunk.lengths for chunk in chunks)]))
    Path(job.output).mkdir()
    write_framed(Path(job.output, "ids.ds"), ids, offsets, job.prefix, job.suffix)
    return seconds


CONTENDERS = {
    "rayprep": run_rayprep,
    "gigatoken": run_gigatoken,
    "engine": lambda job: run_engine(job, "chosen"),
    "reference": lambda job: run_engine(job, "reference"),
}

if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]
    job = msgspec.json.decode(sys.argv[2], type=Job)
    Path(job.seconds_file).write_text(str(CONTENDERS[sys.argv[1]](job)))
