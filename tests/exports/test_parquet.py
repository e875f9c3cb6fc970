import datasets
import pyarrow.parquet as pq
import pytest

from rayprep import RayprepError
from tests.analysis.storing import WORDS, store
from tests.corpora import write_corpus
from tests.exports.exporting import documents_of, export, names_in, random_shards
from tests.tokenizers_used import GPT2, auto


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
    assert names_in(out) == ["a/x.parquet", "b.parquet"]
    assert loaded(out).to_list() == [
        {"input_ids": [WORDS[word] for word in f"{text} <eos>".split() if text], "url": url, "score": score}
        for text, url, score in map(dict.values, first + second)
    ]


def test_trl_trains_on_the_masked_tokens_alone(tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel
    from trl import SFTConfig, SFTTrainer

    shards, masks = [[[5, 6, 7, 8], []], [[9, 10, 11]]], [[[0, 0, 1, 1], []], [[0, 1, 0]]]
    out = export(write_corpus(tmp_path / "c", shards, masks=masks), tmp_path / "out", "parquet")
    assert pq.read_table(out / "part-00000.parquet")["assistant_masks"].to_pylist() == masks[0]

    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1))
    options = SFTConfig(str(tmp_path / "run"), use_cpu=True, bf16=False, report_to=[], save_strategy="no")
    tokenizer = type(auto(GPT2)).from_pretrained(GPT2)  # TRL gives it a pad token
    trainer = SFTTrainer(model, options, train_dataset=loaded(out), processing_class=tokenizer)
    batch = trainer.data_collator(list(trainer.train_dataset))
    assert batch["labels"].tolist() == [[-100, -100, 7, 8], [-100, 10, -100, -100]]


@pytest.mark.parametrize("name", ["input_ids", "assistant_masks"])
def test_a_kept_column_may_not_take_the_name_of_another(tmp_path, name):
    corpus = store(tmp_path, {"a": [{"text": "one", name: 1}]}, keep=[name])
    with pytest.raises(RayprepError, match=f'kept column "{name}"'):
        export(corpus, tmp_path / "out", "parquet")
    assert not (tmp_path / "out").exists()
