"""What a file's name says about its format."""

from typing import NamedTuple

FORMATS = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "json",
    "parquet": "parquet",
    "pq": "parquet",
    "arrow": "arrow",
    "arrows": "arrow",
    "feather": "arrow",
    "ipc": "arrow",
    "csv": "csv",
    "tsv": "tsv",
    "txt": "text",
    "text": "text",
}
COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bzip2", "xz": "xz"}


class FileName(NamedTuple):
    stem: str
    format: str | None
    compression: str | None


def parse(name: str) -> FileName:
    """`a/b.v2.JSONL.gz` gives ("a/b.v2", "jsonl", "gzip"). A suffix that is not known stays in the stem."""
    name, compression = _strip(name, COMPRESSIONS)
    return FileName(*_strip(name, FORMATS), compression)


def _strip(name: str, known: dict[str, str]) -> tuple[str, str | None]:
    stem, dot, suffix = name.rpartition(".")
    return (stem, known[suffix.lower()]) if dot and suffix.lower() in known else (name, None)
