import datasets
import pyarrow.parquet as pq
import pytest

from rayprep import RayprepError
from tests.commands.export.exporting import documents_of, export, names_in, random_shards
from tests.corpora import write_corpus
from tests.storing import WORDS, store


def loaded(folder, **options):
    files, cache = f"{folder}/**/*.parquet", str(folder.parent / "cache")
    return datasets.load_dataset("parquet", data_files=files, split="train", cache_dir=cache, **options)


@pytest.mark.parametrize("vocab_size", [65_536, 200_000])
def test_datasets_reads_a_row_for_each_record(tmp_path, vocab_size):
    shards = [*random_shards([0, 30, 0, 1], vocab_size=vocab_size), [[], []], [[vocab_size - 1]]]
    out = export(write_corpus(tmp_path / "c", shards, vocab_size=vocab_size), tmp_path / "out", "parquet")
    expected = [{"input_ids": ids} for ids in documents_of(shards)]
    assert loaded(out).to_list() == expected
    assert list(loaded(out, streaming=True)) == expected


def test_datasets_reads_the_folder_by_its_path_alone(tmp_path):
    out = export(write_corpus(tmp_path / "c", [[[1, 2], [3]]]), tmp_path / "out", "parquet")
    for where in {"path": str(out)}, {"path": "parquet", "data_dir": str(out)}:
        dataset = datasets.load_dataset(**where, split="train", cache_dir=str(tmp_path / "cache"))
        assert dataset.to_dict() == {"input_ids": [[1, 2], [3]]}


def test_the_layout_and_kept_columns_stay(tmp_path):
    # On their own, the first file's kept columns are all null, and all whole numbers.
    first = [{"text": "", "url": None, "score": 1}, {"text": "one", "url": None, "score": 2}]
    second = [{"text": "two " * n + "three", "url": f"u{n}", "score": n / 2} for n in range(20)]
    corpus = store(tmp_path, {"a/x": first, "b": second}, keep=["url", "score"])
    out = export(corpus, tmp_path / "out", "parquet")
    assert names_in(out) == [".huggingface.yaml", "a/x.parquet", "b.parquet"]
    assert loaded(out).to_list() == [
        {"input_ids": [WORDS[word] for word in f"{text} <eos>".split() if text], "url": url, "score": score}
        for text, url, score in map(dict.values, first + second)
    ]


def splits_in(folder):
    splits = datasets.load_dataset(str(folder), cache_dir=str(folder.parent / "cache"))
    return {name: list(split["input_ids"]) for name, split in splits.items()}


def test_datasets_guesses_no_split_from_a_name_and_follows_a_new_export(tmp_path):
    names = ["__old/train-times", "dev-tools", "news/[2020] a*b", "web"]
    for first in 1, 5:
        shards = [[[id_]] for id_ in range(first, first + 4)]
        corpus = write_corpus(tmp_path / f"c{first}", shards, names=names)
        assert splits_in(export(corpus, tmp_path / "out", "parquet")) == {"train": documents_of(shards)}


def test_real_splits_stay_apart_unless_they_are_ignored(tmp_path):
    corpus = store(tmp_path, {"train": [{"text": "one"}], "heldout": [{"text": "two"}]})
    assert splits_in(export(corpus, tmp_path / "out", "parquet")) == {"train": [[1, 0]], "heldout": [[2, 0]]}
    out = export(corpus, tmp_path / "out", "parquet", ignore="splits")
    assert splits_in(out) == {"train": [[2, 0], [1, 0]]}
    assert len(pq.read_table(out)) == 2  # The card does not disturb other readers.


@pytest.mark.parametrize("name", ["input_ids", "assistant_masks", "labels", "seq_lengths", "image"])
def test_a_kept_column_that_a_trainer_would_act_on_is_refused_or_left_out(tmp_path, name):
    corpus = store(tmp_path, {"a": [{"text": "one", name: 7, "label": 3}]}, keep=[name, "label"])
    with pytest.raises(RayprepError, match=f'kept column "{name}".*`ignore="{name}"`'):
        export(corpus, tmp_path / "out", "parquet")
    assert not (tmp_path / "out").exists()
    out = export(corpus, tmp_path / "out", "parquet", ignore=name)
    assert pq.read_table(out).to_pylist() == [{"input_ids": [1, 0], "label": 3}]
