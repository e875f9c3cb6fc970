"""Check that the contenders wrote the same ids."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

import rayprep
from benchmarks.described import Described
from benchmarks.inputs import Texts

DISPUTES_CHECKED = 200


def digests_of(documents: Iterable[np.ndarray]) -> np.ndarray:
    return np.fromiter((xxhash.xxh3_64_intdigest(ids.astype(np.int32)) for ids in documents), np.uint64)


def rayprep_documents(output: Path) -> Iterator[np.ndarray]:
    return iter(rayprep.load(output))


def peer_documents(output: Path) -> Iterator[np.ndarray]:
    """Yield each document's ids from Arrow, Parquet or datatrove's format, which the scripts write too."""
    for path in output.glob("*.ds"):
        ends = np.fromfile(f"{path}.index", "<u8").astype(np.int64)
        if len(ends):
            yield from np.split(np.fromfile(path, f"<u{path.stat().st_size // ends[-1]}"), ends[:-1])
    for path in [*output.glob("*.arrow"), *output.glob("*.parquet")]:
        table = pa.ipc.open_stream(path).read_all() if path.suffix == ".arrow" else pq.read_table(path)
        yield from (row.values.to_numpy() for row in table["input_ids"])


def require_same_ids(digests: dict[str, np.ndarray]) -> None:
    """Stop unless all have the same documents. The order is ignored, since each tool writes its own."""
    (first, expected), *others = digests.items()
    for name, found in others:
        if not np.array_equal(np.sort(found), np.sort(expected)):
            sys.exit(f"{first} and {name} gave different ids")


def check_peer(peer: str, theirs: np.ndarray, ours: np.ndarray, texts: Texts, tokenizer: Described) -> None:
    """Let the reference decide where a peer differs from rayprep. Stop if rayprep is wrong."""
    if len(theirs) != len(ours):
        sys.exit(f"rayprep wrote {len(ours):,} documents, and {peer} wrote {len(theirs):,}")
    disputed = np.flatnonzero(~np.isin(ours, theirs))
    if len(disputed):
        checked = disputed[:DISPUTES_CHECKED]
        wanted = set(checked.tolist())
        expected = tokenizer.reference_ids([text for number, text in enumerate(texts) if number in wanted])
        require_same_ids({"rayprep": ours[checked], "the reference": digests_of(expected)})
        print(
            f"  {peer} differs on {len(disputed):,} of {len(ours):,} documents with {tokenizer.name}. "
            f"The reference encoded {len(checked)} of those, and agrees with rayprep."
        )
