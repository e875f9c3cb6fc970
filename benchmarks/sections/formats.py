"""Time the default command on the same documents as text in three formats, and as ready-made ids in two."""

from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.agreement import rayprep_documents, require_same_ids
from benchmarks.bench import Bench
from benchmarks.inputs import SAMPLE_FILES, Texts
from benchmarks.report import Ratio, show_costs

SAMPLE_MB = 300


def compare(bench: Bench) -> list[Ratio]:
    texts = bench.inputs.sample(SAMPLE_MB)
    jsonl_ids, parquet_ids = write_ids(bench, texts)
    contenders = {
        "text, JSONL": bench.rayprep(texts.folder),
        "text, zst": bench.rayprep(texts.zst),
        "text, Parquet": bench.rayprep(texts.parquet),
        "ids, JSONL": bench.rayprep(jsonl_ids, "--ids-field", "ids"),
        "ids, Parquet": bench.rayprep(parquet_ids, "--ids-field", "ids"),
    }
    costs, digests = bench.run(contenders, bench.effort.rounds)
    require_same_ids(digests)
    show_costs(f"Formats, gpt2, {texts.megabytes:.0f} MB", costs, texts.megabytes)
    return [
        Ratio(
            f"Time of ready-made ids in {format}, against tokenizing their text",
            costs[f"ids, {format}"].seconds / costs[f"text, {format}"].seconds,
            at_most=1,
        )
        for format in ("JSONL", "Parquet")
    ]


def write_ids(bench: Bench, texts: Texts) -> tuple[Path, Path]:
    bench.measure(bench.rayprep(texts.folder))
    documents = list(rayprep_documents(bench.output))
    jsonl, parquet = folders = bench.scratch / "ids-jsonl", bench.scratch / "ids-parquet"
    for folder in folders:
        folder.mkdir()
    for number in range(SAMPLE_FILES):
        share = documents[number::SAMPLE_FILES]
        with (jsonl / f"{number}.jsonl").open("wb") as file:
            file.writelines(msgspec.json.encode({"ids": ids.tolist()}) + b"\n" for ids in share)
        table = pa.table({"ids": pa.array([ids.astype("int32") for ids in share], pa.list_(pa.int32()))})
        pq.write_table(table, parquet / f"{number}.parquet", row_group_size=1000)
    return folders
