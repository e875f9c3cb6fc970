import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayprep.errors import RayprepError
from rayprep.sources.discover import discover
from rayprep.sources.shard import ReadOptions
from rayprep.storage import Location
from rayprep.work.sampler import Sampler
from tests.sources.reading import column, jsonl, names, shards, write


@pytest.fixture
def tree(tmp_path, monkeypatch):
    for name in [
        "in/a/x.jsonl.zst",
        "in/a/b/y.v2.Parquet",
        "in/B.txt",
        "in/a-1.jsonl",
        "in/é.csv",
        "[z]/z.json",
    ]:
        write(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("in", ["B", "a-1", "a/b/y.v2", "a/x", "é"]),
        ("in/a/", ["b/y.v2", "x"]),
        ("in/a/x.jsonl.zst", ["x"]),
        (["[z]", "in/a"], ["b/y.v2", "x", "z"]),
        ("in/*.jsonl", ["a-1"]),
        ("in/**/*.jsonl*", ["a-1", "a/x"]),
        ("in/a*", ["a-1", "a/b/y.v2", "a/x"]),
        ("in/a/**", ["b/y.v2", "x"]),
        ("i?/[ab]/x.*", ["in/a/x"]),
        ("[z]/*.json", ["z"]),
    ],
)
def test_names_are_relative_to_their_own_input(tree, inputs, expected):
    assert names(inputs) == expected


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("nowhere", "nowhere does not exist"),
        (["in", "in/*.tsv"], r"\*\.tsv matches no file"),
        ("nowhere/*", "matches no file"),
        (["in", "in/a"], "among the inputs twice"),
        ([], "there is no input"),
        (7, "not int"),
        ({"a": ["text"]}, "give a function"),
        ({"../a": list}, "leads outside"),
        ({"/a": list}, "leads outside"),
        ({"": list}, "is empty"),
        ({"a/./b": list}, "empty part"),
        ({"__rayprep__/a": list}, "leads into __rayprep__/"),
        ({"\udcff": list}, "not valid UTF-8"),
    ],
)
def test_refusals(tree, inputs, message):
    with pytest.raises(RayprepError, match=message):
        shards(inputs)


def test_two_files_with_one_name_are_refused(tree):
    write(tree / "in/B.jsonl.gz")
    with pytest.raises(RayprepError, match=r'B\.jsonl\.gz and .*B\.txt would both be written as "B"'):
        shards("in")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_that_is_not_utf8_is_refused(tmp_path):
    write(tmp_path / os.fsdecode(b"\xff.jsonl"))
    with pytest.raises(RayprepError, match="not valid UTF-8"):
        shards(tmp_path)


def test_what_is_not_input_is_ignored_and_listed(tmp_path):
    files = [".a.jsonl", "LICENSE.txt", "README.md", "_SUCCESS", "dataset_info.json", "load.py"]
    folders = {".git": "a.txt", "_temporary": "a.jsonl", "old": "__rayprep__/a.json", "out": "a.parquet"}
    for name in [*files, *map("/".join, folders.items()), "_a.jsonl", "license/readme-1.txt"]:
        write(tmp_path / name)
    inputs = discover(tmp_path, ReadOptions(), exclude=Location.of(tmp_path / "out"))
    assert [shard.name for shard in inputs.shards] == ["_a", "license/readme-1"]
    expected = [f"{tmp_path}/{name}" for name in files] + [f"{tmp_path}/{name}/" for name in folders]
    assert sorted(inputs.ignored) == sorted(expected)


def test_a_glob_that_the_shell_expanded_ignores_the_same(tmp_path):
    for name in ["README.txt", "a.jsonl", "out/__rayprep__/a.json"]:
        write(tmp_path / name)
    assert names(sorted(tmp_path.iterdir())) == ["a"]
    assert names(tmp_path / "README.txt") == ["README"]
    with pytest.raises(RayprepError, match="is an output folder"):
        shards(tmp_path / "out")


def test_format_overrides_suffixes(tmp_path):
    path = write(tmp_path / "a.dat")
    for inputs in path, tmp_path:
        with pytest.raises(RayprepError, match="name one with `format`"):
            shards(inputs)
    write(tmp_path / "b.txt")
    write(tmp_path / "README.md")
    assert names(tmp_path, format="jsonl") == ["a.dat", "b"]
    assert column(tmp_path, format="jsonl") == ["a", "a"]


def test_links_are_followed_and_keep_their_own_names(tmp_path):
    write(tmp_path / "shared/b.jsonl")
    (folder := tmp_path / "in").mkdir()
    (folder / "a.jsonl").symlink_to(write(tmp_path / "blobs/0123"))
    (folder / "sub").symlink_to(tmp_path / "shared")
    (folder / "loop").symlink_to(folder)
    assert names(folder) == ["a", "sub/b"]
    assert column(folder) == ["a", "a"]
    (tmp_path / "blobs/0123").unlink()
    with pytest.raises(RayprepError, match=r"a\.jsonl is a broken link"):
        shards(folder)


def test_the_revision_follows_size_and_time(tmp_path):
    def revision(data, time):
        os.utime(write(tmp_path / "a.txt", data), ns=(time, time))
        return shards(tmp_path)[0].revision

    assert revision("a", 10**9) == revision("a", 10**9)
    assert len({revision("a", 10**9), revision("ab", 10**9), revision("a", 2 * 10**9)}) == 3


def test_preview_reads_little_and_runs_no_user_code(tmp_path):
    write(tmp_path / "a.jsonl", jsonl(["x" * 1000] * 1000) + b'{"cut')
    write(tmp_path / "b.jsonl", "\n\n")
    full, blank, own = *shards(tmp_path), *shards({"a": lambda: 1 / 0})
    [(shard, chunk)] = Sampler([full, blank, own], ReadOptions()).previews()
    assert shard is full
    assert 0 < len(chunk) < 100


def test_importing_is_light():
    code = "import sys, rayprep.sources.discover; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"datasets", "pandas", "pyarrow.parquet", "ray"} & set(loaded)


def test_every_field_may_be_optional(tmp_path):
    write(tmp_path / "a.jsonl")
    write(tmp_path / "b.csv", "Title\nid;text\n1;a\n")
    write(tmp_path / "c.txt", "a")
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "d.parquet")
    assert column(tmp_path, "text", fields=(), field_type=None, optional_fields=("text",)) == ["a"] * 4
    assert column(tmp_path, "ids", fields=(), field_type=None, optional_fields=("ids",)) == [None] * 4
