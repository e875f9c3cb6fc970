"""What holds for every format."""

import pickle
import tracemalloc

import numpy as np
import pytest

from rayprep import RayprepError
from rayprep.commands.export import FORMATS
from rayprep.commands.export.api import WRITERS
from rayprep.storage import Location
from tests.commands.export.exporting import export, names_in, random_shards
from tests.corpora import write_corpus
from tests.sizes import small_scans
from tests.storing import store


def contents(folder):
    return {name: (folder / name).read_bytes() for name in names_in(folder)}


@pytest.mark.parametrize(
    ("to", "shard_tokens", "message"),
    [
        (
            "arrow",
            None,
            "`to` must be .parquet., .datatrove., .megatron., .llmc., .olmo. or .* Export, not 'arrow'",
        ),
        ("parquet", 10, "`shard_tokens` is not for `to=.parquet"),
        ("megatron", 0, "`shard_tokens` must be a whole number, 1 or more"),
        ("llmc", 2**31, "at most 2,147,483,647 tokens from a file"),
        ("olmo", 2**32, "at most 4,294,967,295 tokens from a file"),
    ],
)
def test_bad_options_are_refused(tmp_path, to, shard_tokens, message):
    with pytest.raises(RayprepError, match=message):
        export(write_corpus(tmp_path / "c", [[[1]]]), tmp_path / "out", to, shard_tokens=shard_tokens)


@pytest.mark.parametrize("to", ["datatrove", "megatron", "llmc"])
def test_masks_are_refused_where_the_trainer_would_ignore_them(tmp_path, to):
    with pytest.raises(RayprepError, match=r"no loss masks.*--to parquet"):
        export(write_corpus(tmp_path / "c", [[[1, 2]]], masks=[[[0, 1]]]), tmp_path / "out", to)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("to", FORMATS)
def test_an_export_follows_a_changed_corpus(tmp_path, to):
    shards = random_shards([5, 5])
    export(write_corpus(tmp_path / "old", shards), tmp_path / "out", to)
    changed = write_corpus(tmp_path / "new", [shards[0], [[id_ ^ 1 for id_ in ids] for ids in shards[1]]])
    assert contents(export(changed, tmp_path / "out", to)) == contents(
        export(changed, tmp_path / "fresh", to)
    )


@pytest.mark.parametrize("to", FORMATS)
def test_an_export_travels_to_an_actor(tmp_path, to):
    corpus = store(tmp_path, {"a": [{"text": "one", "id": 1}]}, keep=["id"])
    original = WRITERS[FORMATS[to]](FORMATS[to](), corpus._stored, Location.of(tmp_path / "out"), ())
    assert pickle.loads(pickle.dumps(original)).output_shards() == original.output_shards()


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("suffix", [".bin", ".idx", ".parquet"])
def test_a_file_that_was_cut_short_stops_the_export(tmp_path, to, suffix):
    corpus = store(tmp_path, {"a": [{"text": "one two", "id": 1}]}, keep=["id"])
    (tmp_path / "corpus" / f"a{suffix}").write_bytes(b"12")
    with pytest.raises(RayprepError, match=rf"a\{suffix}"):
        export(corpus, tmp_path / "out", to)
    assert not names_in(tmp_path / "out")


@pytest.mark.parametrize("to", FORMATS)
def test_kept_columns_of_clashing_types_are_refused(tmp_path, to):
    corpus = store(
        tmp_path, {"a": [{"text": "one", "id": 1}], "b": [{"text": "two", "id": "x"}]}, keep=["id"]
    )
    with pytest.raises(RayprepError, match=r"disagree on the type of a kept column.* id "):
        export(corpus, tmp_path / "out", to)


@pytest.mark.parametrize("to", FORMATS)
def test_a_shard_is_never_held_whole(tmp_path, monkeypatch, to):
    small_scans(monkeypatch, 50_000)
    corpus = write_corpus(tmp_path / "c", [list(np.ones((100, 40_000), np.uint16))])
    export(corpus, tmp_path / "warm", to)  # imports take memory too
    tracemalloc.start()
    try:
        export(corpus, tmp_path / "out", to)
        assert tracemalloc.get_traced_memory()[1] < corpus.num_tokens * 2 / 4
    finally:
        tracemalloc.stop()
