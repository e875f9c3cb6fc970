import json
import shlex

import numpy as np
import pyarrow.parquet as pq
import pytest
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import get_blend_from_list

from rayprep import RayprepError, cli
from rayprep.commands.inspect import megatron
from rayprep.commands.inspect.megatron import blend_weights, data_path
from tests.commands.export.exporting import documents_of, export, names_in, random_shards
from tests.commands.export.megatron_blend import blend
from tests.corpora import write_corpus
from tests.storing import store


def prefixes_in(folder):
    return sorted(str(path.with_suffix("")) for path in folder.glob("*.idx"))


def files_in(folder):
    datasets = [IndexedDataset(prefix) for prefix in prefixes_in(folder)]
    return [[dataset[n].tolist() for n in range(len(dataset))] for dataset in datasets]


@pytest.mark.parametrize("vocab_size", [65_536, 200_000])
def test_megatron_blends_the_export_of_shards_that_it_cannot_blend(tmp_path, vocab_size):
    # Each document repeats one id, as often as the id says, so a sequence shows if it was misread.
    shards = [[[vocab_size - n] * n for n in range(size)] for size in [20, 2, 0, 1, 25, 2, 30, 2]]
    corpus = write_corpus(tmp_path / "c", shards, vocab_size=vocab_size)
    stored = [f"{corpus.path}/{shard.name}" for shard in corpus.shards if shard.num_tokens]
    with pytest.raises((AssertionError, IndexError)):
        blend(stored, seq_len=8, split="80,20,0")

    out = export(corpus, tmp_path / "out", "megatron", shard_tokens=400)
    train, valid, _ = blend(prefixes_in(out), seq_len=8, split="80,20,0")
    assert len(train.datasets) == 3
    assert corpus.num_tokens - 6 * 8 <= 8 * (len(train) + len(valid)) < corpus.num_tokens
    seen = {id_ for split in (train, valid) for n in range(len(split)) for id_ in split[n]["tokens"].tolist()}
    assert set(range(vocab_size - 29, vocab_size - 8)) <= seen <= set(range(vocab_size - 29, vocab_size))


@pytest.mark.parametrize("shard_tokens", [1, 25, 100, 333])
@pytest.mark.parametrize("seed", range(2))
def test_files_hold_every_document_in_order_within_the_limit(tmp_path, shard_tokens, seed):
    shards = [[[]], *random_shards([3, 0, 40, 1, 1, 12], seed=seed), [[], []], []]
    out = export(
        write_corpus(tmp_path / "c", shards), tmp_path / "out", "megatron", shard_tokens=shard_tokens
    )
    files = files_in(out)
    assert documents_of(files) == [ids for ids in documents_of(shards) if ids]
    assert all(len(file) == 1 or 0 < sum(map(len, file)) <= shard_tokens for file in files)


def test_the_last_file_is_no_stub(tmp_path):
    out = export(
        write_corpus(tmp_path / "c", [[[7]] * 10, [[7]]]), tmp_path / "out", "megatron", shard_tokens=5
    )
    assert [len(file) for file in files_in(out)] == [4, 4, 3]


def test_kept_columns_follow_their_documents(tmp_path, monkeypatch):
    monkeypatch.setattr("rayprep.corpus.kept.ROW_GROUP", 4)
    records = [{"text": "one" if n % 3 else "", "id": n} for n in range(30)]
    corpus = store(tmp_path, {"a": records[:2], "b": records[2:]}, keep=["id"])
    out = export(corpus, tmp_path / "out", "megatron", shard_tokens=14)
    kept = [pq.read_table(f"{prefix}.parquet")["id"].to_pylist() for prefix in prefixes_in(out)]
    assert [len(ids) for ids in kept] == [len(file) for file in files_in(out)] == [7, 7, 6]
    assert documents_of(kept) == [n for n in range(30) if n % 3]


def test_no_tokens_and_too_many_files_are_refused(tmp_path):
    with pytest.raises(RayprepError, match="no tokens"):
        export(write_corpus(tmp_path / "empty", [[[]]]), tmp_path / "out", "megatron")
    with pytest.raises(RayprepError, match="raise `shard_tokens`"):
        export(write_corpus(tmp_path / "c", [[[1]] * 32_767]), tmp_path / "out", "megatron", shard_tokens=1)
    assert not names_in(tmp_path / "out")


def test_megatron_blends_the_smallest_shards_that_data_path_lists(tmp_path):
    shard = list(np.ones((megatron.MIN_DOCUMENTS, megatron.MIN_TOKENS // megatron.MIN_DOCUMENTS), np.uint16))
    prefixes, reason = data_path(write_corpus(tmp_path / "c", [shard, [[]], shard])._stored)
    assert (prefixes, reason) == ([f"{tmp_path}/c/part-00000", f"{tmp_path}/c/part-00002"], None)
    splits = blend(prefixes, seq_len=4096, split="969,30,1")
    assert [len(split) for split in splits] == [1938, 60, 2]


@pytest.mark.parametrize(("folder", "samples"), [("", [0, 100, 300, 400]), ("web", [0, 200, 600])])
def test_megatron_takes_the_weights_that_info_prints_as_shares(
    tmp_path, monkeypatch, capsys, folder, samples
):
    monkeypatch.setattr(megatron, "MIN_TOKENS", 1)
    shards = {"code/a": [3] * 16, "web/a": [1] * 4, "web/b": [], "web/c d": [2] * 12}
    files = {name: [{"input_ids": ids}] * 1000 for name, ids in shards.items()}
    path = f"{store(tmp_path, files, ids_field='input_ids').path}/{folder}"

    def info(*flags):
        capsys.readouterr()
        with pytest.raises(SystemExit, match="0"):
            cli.run(["info", path, *flags])
        return capsys.readouterr().out

    summary = json.loads(info("--json"))
    assert summary["megatron_weights"] == [16_000] * (not folder) + [4_000, 12_000]

    arguments = shlex.split(info().partition("--data-path")[2].splitlines()[0])
    assert get_blend_from_list(arguments) == (summary["megatron_data_path"], summary["megatron_weights"])
    options = {"seq_len": 100, "split": "100,0,0", "sizes": (800, 0, 0)}
    train, _, _ = blend(arguments, **options)
    assert np.bincount([train[n]["tokens"][0] for n in range(len(train))]).tolist() == samples
    assert len(blend(summary["megatron_data_path"], **options)[0]) < summary["num_tokens"] / 100


def test_one_small_shard_needs_no_blending(tmp_path):
    assert data_path(write_corpus(tmp_path, [[], [[1, 2]]])._stored) == ([f"{tmp_path}/part-00001"], None)


@pytest.mark.parametrize(
    ("shards", "masks", "why"),
    [
        ([[[1]], [[2]]], None, "2 shards may be too short for that (part-00000, part-00001); merge them"),
        ([[[1]]] * 4, None, "at most 3 files, and there are 4; merge them"),
        ([[[]]], None, "no tokens"),
        ([[[1]]], [[[1]]], "reads no loss masks"),
    ],
)
def test_data_path_says_why_it_has_none(tmp_path, monkeypatch, shards, masks, why):
    monkeypatch.setattr(megatron, "MAX_FILES", 3)
    corpus = write_corpus(tmp_path, shards, masks=masks)._stored
    prefixes, reason = data_path(corpus)
    assert prefixes == blend_weights(corpus) == []
    assert why in reason
