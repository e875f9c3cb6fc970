"""Run one of the peers that encode with the tokenizers library, as a whole command.

python -m benchmarks.peers NAME INPUT OUTPUT TOKENIZER
"""

import functools
import os
import sys
from collections.abc import Iterable
from typing import Any

CPUS = len(os.sched_getaffinity(0))
BATCH_DOCUMENTS = 100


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


SLOW_PEERS = {"datasets.map": run_datasets, "datatrove": run_datatrove, "Ray Data": run_ray_data}

if __name__ == "__main__":
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Each tool already runs one process per CPU.
    os.environ["USE_TORCH"] = "0"
    SLOW_PEERS[sys.argv[1]](*sys.argv[2:])
