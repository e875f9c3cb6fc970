import hashlib
import re

import pytest

from rayprep.errors import RayprepError
from rayprep.sources.discover import discover
from rayprep.sources.shard import ReadOptions
from tests.sources.reading import chunks, names, shards, write

SIDE_FILES = {
    "requirements.txt": "# pinned\nnumpy>=2\ntorch\n-e .\n",
    "requirements-dev.txt": "pytest == 8\n",
    "en_sha256.txt": f"{hashlib.sha256().hexdigest()}  00000.jsonl\n" * 100,
    "md5sums-en.txt": f"MD5 (a.txt) = {hashlib.md5().hexdigest()}\n",
    "robots.txt": "User-agent: *\n",
}


@pytest.mark.parametrize("data", ["00000.jsonl", "00000.txt"])
def test_well_known_side_files_are_ignored(tmp_path, data):
    for name, contents in {**SIDE_FILES, data: "a"}.items():
        write(tmp_path / name, contents)
    for inputs in tmp_path, list(tmp_path.iterdir()):
        found = discover(inputs, ReadOptions())
        assert ([shard.name for shard in found.shards], found.warnings) == (["00000"], [])
        assert sorted(found.ignored) == sorted(str(tmp_path / name) for name in SIDE_FILES)
    assert names(tmp_path / "requirements.txt") == ["requirements"]


def test_documents_with_such_names_are_read(tmp_path):
    documents = ["MD5", "requirements", "robots", "zebras"]
    for name in documents:
        write(tmp_path / f"{name}.txt", "This article is about something.\n")
    assert names(tmp_path) == documents


def test_a_mix_of_formats_is_counted(tmp_path):
    for name in "a.jsonl", "b.ndjson.gz", "requirements_engineering.txt":
        write(tmp_path / name, "It is a field of study.")
    (warning,) = discover(tmp_path, ReadOptions()).warnings
    assert "2 jsonl files, 1 text file" in warning
    assert not discover(tmp_path, ReadOptions(format="text")).warnings


@pytest.mark.parametrize(
    ("data", "side"),
    [
        (["00000.jsonl"], "00000_stats.json"),
        (["00000.json", "00001.json"], "00000_stats.json"),
        (["en/a.jsonl.gz", "de/a.jsonl.zst"], "en/counts.csv"),
        (["train.json"], "metadata.json"),
    ],
)
def test_the_advised_glob_gives_the_data_alone(tmp_path, data, side):
    for name in *data, side:
        write(tmp_path / name)
    found = shards(tmp_path)
    (advice,) = (shard.advice for shard in found if shard.advice)
    advised = shards(re.search("'(.*)'", advice)[1])
    assert advised == [shard for shard in found if not shard.advice]
    assert len(advised) == len(data)


def test_a_readers_error_carries_the_advice(tmp_path):
    write(tmp_path / "a.jsonl")
    write(tmp_path / "stats.csv", "file,rows\na,1\n")
    with pytest.raises(RayprepError, match=r"no field .*\n.*glob such as .*/\*\.jsonl"):
        chunks(tmp_path)
