"""`Inputs` writes a corpus in the sizes that the benchmarks need, each when it is first used."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import CPUS

SAMPLE_FILES = 4 * CPUS


@dataclass(frozen=True)
class Texts:
    """A folder of JSONL files with a `text` field."""

    folder: Path
    megabytes: float
    """The size of the texts, without the JSON around them."""

    def __iter__(self) -> Iterator[str]:
        return texts_in(self.folder)

    @functools.cached_property
    def parquet(self) -> Path:
        folder = self._sibling("parquet")
        for file in jsonl_files(self.folder):
            table = pa.table({"text": pa.array([text for _, text in records_of(file)], pa.large_string())})
            pq.write_table(table, folder / f"{file.stem}.parquet", row_group_size=1000)
        return folder

    @functools.cached_property
    def zst(self) -> Path:
        folder = self._sibling("zst")
        for file in jsonl_files(self.folder):
            (folder / f"{file.name}.zst").write_bytes(pa.compress(file.read_bytes(), "zstd"))
        return folder

    def _sibling(self, format: str) -> Path:
        folder = self.folder.with_name(f"{self.folder.name}-{format}")
        folder.mkdir()
        return folder


class Inputs:
    def __init__(self, corpus: Path, root: Path) -> None:
        self.corpus = corpus
        self.root = root

    @functools.cached_property
    def whole(self) -> Texts:
        return write_records(self.root / "whole", map(records_of, jsonl_files(self.corpus)))

    @functools.cached_property
    def tiny(self) -> Texts:
        """A few words for each process of a tool, whose time is then all fixed cost."""
        return write_texts(self.root / "tiny", [f"Document {number}." for number in range(SAMPLE_FILES)])

    @functools.cached_property
    def one_record(self) -> Texts:
        return write_texts(self.root / "one-record", ["This is the only record."])

    def sample(self, megabytes: float) -> Texts:
        """Take evenly spaced documents, except those so large that one process would work on alone."""
        step = max(round(self.whole.megabytes / megabytes), 1)
        texts = [text for text in islice(self.whole, 0, None, step) if len(text) < megabytes * 1e6 / 20]
        return write_texts(self.root / f"sample-{megabytes}", texts)


def jsonl_files(corpus: Path) -> list[Path]:
    files = sorted(corpus.rglob("*.jsonl"))
    if not files:
        raise SystemExit(f"{corpus} holds no .jsonl files")
    return files


def records_of(file: Path) -> Iterator[tuple[bytes, str]]:
    """Yield each line and its text. Empty texts are left out, since the tools treat them differently."""
    with file.open("rb", buffering=1 << 20) as lines:
        for line in filter(bytes.strip, lines):
            if (text := msgspec.json.decode(line)["text"]) and not text.isspace():
                yield line.rstrip() + b"\n", text


def texts_in(folder: Path) -> Iterator[str]:
    return (text for file in jsonl_files(folder) for _, text in records_of(file))


def write_texts(folder: Path, texts: list[str], num_files: int = SAMPLE_FILES) -> Texts:
    shares = (texts[first::num_files] for first in range(min(num_files, len(texts))))
    files = ([(msgspec.json.encode({"text": text}) + b"\n", text) for text in share] for share in shares)
    return write_records(folder, files)


def write_records(folder: Path, files: Iterable[Iterable[tuple[bytes, str]]]) -> Texts:
    folder.mkdir(exist_ok=True)
    num_bytes = 0
    for number, records in enumerate(files):
        with (folder / f"{number:05}.jsonl").open("wb") as file:
            for line, text in records:
                file.write(line)
                num_bytes += len(text.encode())
    return Texts(folder, num_bytes / 1e6)
