"""`prepare` writes a corpus in the formats and sizes that the benchmarks need. It never repeats a text."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

SIZES = {"whole": slice(None), "tenth": slice(None, None, 10), "tiny": slice(1)}
"""The documents that each size takes from every file."""


@dataclass(frozen=True)
class Inputs:
    root: Path
    text_bytes: dict[str, int]
    """The number of bytes of text in each size."""

    def path(self, size: str, format: str = "jsonl") -> Path:
        return self.root / size / format


def jsonl_files(corpus: Path) -> list[Path]:
    files = sorted(corpus.rglob("*.jsonl"))
    if not files:
        raise SystemExit(f"{corpus} holds no .jsonl files")
    return files


def records_of(file: Path) -> Iterator[tuple[bytes, str]]:
    """Yield each line and its text. Empty texts are left out, since the tools treat them differently."""
    with file.open("rb") as lines:
        for line in filter(bytes.strip, lines):
            if (text := json.loads(line)["text"]) and text.strip():
                yield line.rstrip() + b"\n", text


def prepare(corpus: Path, root: Path) -> Inputs:
    inputs = Inputs(root, dict.fromkeys(SIZES, 0))
    for number, file in enumerate(jsonl_files(corpus)):
        records = list(records_of(file))
        for size, which in SIZES.items():
            lines, texts = b"".join(line for line, _ in records[which]), [text for _, text in records[which]]
            inputs.text_bytes[size] += sum(len(text.encode()) for text in texts)
            for format in "jsonl", "zst", "parquet":
                inputs.path(size, format).mkdir(parents=True, exist_ok=True)
            (inputs.path(size) / f"{number:05}.jsonl").write_bytes(lines)
            (inputs.path(size, "zst") / f"{number:05}.jsonl.zst").write_bytes(pa.compress(lines, "zstd"))
            table = pa.table({"text": pa.array(texts, pa.large_string())})
            pq.write_table(table, inputs.path(size, "parquet") / f"{number:05}.parquet", row_group_size=1000)
    return inputs
