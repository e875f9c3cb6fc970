"""Run one of the tools that rayprep is compared with, as a whole command.

python -m benchmarks.peers NAME INPUT OUTPUT TOKENIZER
"""

import functools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.measure import CPUS

BATCH_DOCUMENTS = 100
FORMATS = {"datatrove": "jsonl", "datasets.map": "parquet", "Ray Data": "parquet"}
"""The format that each tool reads. By default, the last two fail on JSONL that has very long lines."""


@functools.cache
def auto(name: str) -> Any:
    """Load a tokenizer without importing torch, which takes seconds. rayprep's command does the same."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    del sys.modules["torch"]
    return tokenizer


def encode(texts: Iterable[str], name: str) -> dict[str, list[Any]]:
    import numpy as np

    tokenizer = auto(name)
    rows = tokenizer(list(texts), return_attention_mask=False, return_token_type_ids=False, verbose=False)
    ends = (tokenizer.eos_token_id, tokenizer.sep_token_id)
    ending = [] if tokenizer("a").input_ids[-1] in ends else [tokenizer.eos_token_id]
    return {"input_ids": [np.array(ids + ending, np.int32) for ids in rows.input_ids]}


def run_datatrove(source: str, output: str, name: str) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    # The tokenizer file adds the EOS, because datatrove's own option for that would drop a BOS.
    writer = DocumentTokenizer(output, name, shuffle_documents=False, batch_size=BATCH_DOCUMENTS)
    LocalPipelineExecutor([JsonlReader(source), writer], tasks=CPUS, logging_dir=f"{output}/logs").run()


def run_datasets(source: str, output: str, name: str) -> None:
    import datasets

    auto(name)
    texts = datasets.Dataset.from_parquet(f"{source}/*.parquet", columns=["text"])
    texts.map(
        lambda batch: encode(batch["text"], name),
        batched=True,
        batch_size=BATCH_DOCUMENTS,
        num_proc=CPUS,
        remove_columns=["text"],
        cache_file_name=f"{output}/tokens.arrow",
    )


def run_ray_data(source: str, output: str, name: str) -> None:
    import ray

    from benchmarks import peers  # A worker then imports this module, and so keeps its cached tokenizer.

    ray.init(include_dashboard=False)
    # With tasks instead of actors, Ray Data fuses the three stages, so no text enters the object store.
    texts = ray.data.read_parquet(source, override_num_blocks=8 * CPUS).select_columns(["text"])
    tokens = texts.map_batches(
        peers.encode_table, fn_args=[name], batch_size=BATCH_DOCUMENTS, batch_format="pyarrow"
    )
    tokens.write_parquet(output)


def encode_table(table: Any, name: str) -> Any:
    import pyarrow as pa

    return pa.table(encode(table["text"].to_pylist(), name))


def run_empty_ray_data(*_: str) -> None:
    """Run a pool like rayprep's that does nothing, to show the least that such a job can cost."""
    import ray

    class Idle:
        def __call__(self, batch: Any) -> Any:
            return batch

    ray.init(include_dashboard=False)
    pool = ray.data.ActorPoolStrategy(size=CPUS, max_tasks_in_flight_per_actor=1)
    ray.data.from_items(list(range(CPUS))).map_batches(Idle, compute=pool, batch_size=None).materialize()


def documents_in(output: Path) -> Iterator[Any]:
    """Yield the ids of each document in the output of any of the three tools."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    for path in output.glob("*.ds"):
        ends = np.fromfile(f"{path}.index", "<u8").astype(np.int64)
        if len(ends):
            yield from np.split(np.fromfile(path, f"<u{path.stat().st_size // ends[-1]}"), ends[:-1])
    for path in [*output.glob("*.arrow"), *output.glob("*.parquet")]:
        table = pa.ipc.open_stream(path).read_all() if path.suffix == ".arrow" else pq.read_table(path)
        yield from (row.values.to_numpy() for row in table["input_ids"])


COMMANDS = {
    "datatrove": run_datatrove,
    "datasets.map": run_datasets,
    "Ray Data": run_ray_data,
    "empty Ray Data job": run_empty_ray_data,
}

if __name__ == "__main__":
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Each tool already runs one process per CPU.
    os.environ["USE_TORCH"] = "0"
    COMMANDS[sys.argv[1]](*sys.argv[2:])
