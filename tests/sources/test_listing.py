"""Object stores and the hub, through pyarrow's bridge to a file system in memory."""

import hashlib
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem
from pyarrow import fs

from rayprep.errors import RayprepError
from rayprep.sources.shard import ReadOptions
from rayprep.storage import location
from tests.sources.reading import TEXTS, column, jsonl, names, shards

ROOT = "hf://datasets/me/corpus"


class Hub(MemoryFileSystem):
    """Like the hub, it lists hashes and no times."""

    def info(self, path, **options):
        info = super().info(path, **options)
        return (
            info | {"blob_id": hashlib.sha1(self.cat(path)).hexdigest()} if info["type"] == "file" else info
        )


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(Hub, "store", {})
    monkeypatch.setattr(Hub, "pseudo_dirs", [""])
    hub, parquet = Hub(), io.BytesIO()
    monkeypatch.setattr(location, "filesystem_of", lambda *_: fs.PyFileSystem(fs.FSSpecHandler(hub)))
    pq.write_table(pa.table({"text": TEXTS}), parquet)
    files = {"README.md": b"", "en/a.jsonl": jsonl(TEXTS), "fr/b.parquet": parquet.getvalue()}
    hub.pipe({f"datasets/me/corpus/{name}": data for name, data in files.items()})
    return hub


def test_folders_files_and_globs(hub):
    assert names(ROOT) == ["en/a", "fr/b"]
    assert names(f"{ROOT}/*/*.parquet") == ["fr/b"]
    assert names(f"{ROOT}/en/a.jsonl") == ["a"]
    assert column(ROOT) == TEXTS * 2
    with pytest.raises(RayprepError, match="does not exist"):
        shards(f"{ROOT}/de")
    with pytest.raises(RayprepError, match="bucket's name cannot hold a wildcard"):
        shards("hf://*/corpus")


def test_the_revision_follows_the_hash(hub):
    before = shards(ROOT)[0]
    hub.pipe("datasets/me/corpus/en/a.jsonl", jsonl(TEXTS).replace(b"plain", b"PLAIN"))
    assert before.revision not in (None, shards(ROOT)[0].revision)


def test_parts_are_read_in_few_requests(hub, monkeypatch):
    texts, requests = ["x" * 1000] * 3000, []
    hub.pipe("datasets/me/corpus/en/a.jsonl", jsonl(texts))
    parts = shards(ROOT)[0].split(2 << 20)
    monkeypatch.setattr(
        MemoryFile, "read", lambda file, size: requests.append(size) or io.BytesIO.read(file, size)
    )
    assert [
        text for part in parts for chunk in part.read(ReadOptions()) for text in chunk.values("text")
    ] == texts
    assert len(parts) <= len(requests) <= 3 * len(parts)


def test_a_table_is_followed_from_one_of_its_partitions(hub):
    table = {
        f"_delta_log/{0:020}.json": b'{"add": {"path": "lang=en/new.jsonl"}}',
        "lang=en/new.jsonl": jsonl(["new"]),
        "lang=en/old.jsonl": jsonl(["old"]),
    }
    hub.pipe({f"datasets/me/corpus/table/{name}": data for name, data in table.items()})
    assert column(f"{ROOT}/table") == column(f"{ROOT}/table/lang=en/*") == ["new"]
