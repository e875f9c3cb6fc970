import bz2
import collections
import csv
import functools
import gzip
import json
import lzma

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, DatasetDict, IterableDatasetDict
from pyarrow import feather

from rayprep import RayprepError, stream
from rayprep.sources.input_file import zstd
from tests.texts import contents, real_texts, write_jsonl
from tests.tiny import TINY, count, documents, ids_of, tokenize
from tests.tokenizers_used import GPT2, ROBERTA, auto, expected_ids


def serial_count(rows, size):
    counter = collections.Counter(id_ for row in rows for id_ in row)
    return [counter[id_] for id_ in range(size)]


@pytest.mark.parametrize("name", [GPT2, ROBERTA])
def test_ids_counts_and_summary_are_those_of_a_serial_pass(tmp_path, out, name):
    eos = auto(name).eos_token
    texts = ["", *real_texts()[:100], None, f"before{eos}after{eos}"]
    write_jsonl(tmp_path / "in" / "a.jsonl", texts[:30])
    write_jsonl(tmp_path / "in" / "b.jsonl", texts[30:])
    corpus, expected = tokenize(tmp_path / "in", out, tokenizer=name), expected_ids(name, texts)
    counts = count(tmp_path / "in", tokenizer=name, save=tmp_path / "counts.npy")

    assert documents(corpus) == expected
    for per_id in corpus.counts.per_id, counts.per_id, np.load(tmp_path / "counts.npy"):
        assert (per_id.dtype, per_id.tolist()) == (np.int64, serial_count(expected, len(auto(name))))
    facts = {
        "num_documents": 103,
        "num_tokens": sum(map(len, expected)),
        "num_bytes": len("".join(filter(None, texts)).encode()),
        "num_empty": 2,
        "num_shards": 2,
        "eos_token": eos,
        "special_tokens_in_text": {eos: 2},
    }
    for summary in corpus.summary, counts.summary:
        assert {key: summary[key] for key in facts} == facts
    assert expected_ids(str(out / "tokenizer"), texts[1:2])[0][: len(expected[1])] == expected[1]


def test_the_output_mirrors_the_input_and_names_no_place(tmp_path, out):
    for name in (
        "b/part-7.v2.JSONL",
        "B.jsonl",
        "b.ndjson",
        "é.json",
        "b-1.jsonl",
        ".hidden.jsonl",
        "README.txt",
    ):
        write_jsonl(tmp_path / "in" / name, [name])
    (tmp_path / "in" / "empty.jsonl").touch()
    corpus = tokenize(tmp_path / "in", out)

    names = ["B", "b", "b-1", "b/part-7.v2", "empty", "é"]
    assert [shard.name for shard in corpus.shards] == names
    files = {name: data for name, data in contents(out).items() if not name.startswith("tokenizer/")}
    assert set(files) == {
        "manifest.json",
        "counts.npy",
        *(n + end for n in names for end in (".bin", ".idx")),
    }
    assert corpus.summary["passed_over"] == [f"{tmp_path}/in/.hidden.jsonl", f"{tmp_path}/in/README.txt"]
    assert corpus.summary["inputs_without_tokens"] == [f"{tmp_path}/in/empty.jsonl"]
    for file in filter(lambda path: path.is_file(), out.rglob("*")):
        assert not any(place.encode() in file.read_bytes() for place in (str(tmp_path), TINY))


def test_every_file_format_gives_the_same_bytes(tmp_path, out, texts):
    folder, records = tmp_path / "in", [{"n": 1, "text": text} for text in texts]
    lines = write_jsonl(folder / "jsonl.jsonl", records).read_bytes()
    for suffix, module in {"gz": gzip, "zst": zstd, "bz2": bz2, "xz": lzma}.items():
        (folder / f"{suffix}.json.{suffix}").write_bytes(module.compress(lines))
    (folder / "array.json").write_text(json.dumps(records, indent=1))
    pq.write_table(pa.Table.from_pylist(records), folder / "parquet.parquet")
    feather.write_feather(pa.Table.from_pylist(records), folder / "arrow.arrow")
    for suffix, delimiter in {"csv": ",", "tsv": "\t"}.items():
        with open(folder / f"{suffix}.{suffix}", "w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows([["n", "text"], *([1, text] for text in texts)])
    Dataset.from_list(records).save_to_disk(folder / "saved")
    assert documents(tokenize(folder / "*", out)) == ids_of(texts) * 11


@pytest.mark.parametrize(
    ("unit", "texts"), [("file", ["a\nb\n\nc\n"]), ("line", ["a", "b", "c"]), ("paragraph", ["a\nb", "c"])]
)
def test_plain_text(tmp_path, out, unit, texts):
    (tmp_path / "a.log").write_bytes("a\r\nb\r\n\r\nc\r\n".encode("utf-16"))
    corpus = tokenize(tmp_path / "a.log", out, format="text", encoding="utf-16", text_unit=unit)
    assert documents(corpus) == ids_of(texts)


def dataset(texts):
    return Dataset.from_dict({"text": texts})


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (dataset, ["part-00000"]),
        (lambda texts: dataset(texts[::-1]).select(range(11, -1, -1)), ["part-00000"]),
        (lambda texts: dataset(texts).to_iterable_dataset(2), ["part-00000", "part-00001"]),
        (lambda texts: dataset(texts).to_iterable_dataset(2).map(dict), ["part-00000", "part-00001"]),
        (
            lambda texts: DatasetDict(train=dataset(texts[5:]), test=dataset(texts[:5])),
            ["test/part-00000", "train/part-00000"],
        ),
        (
            lambda texts: {
                "b/c": lambda: ({"text": t} for t in texts[5:]),
                "a": functools.partial(iter, texts[:5]),
            },
            ["a", "b/c"],
        ),
    ],
    ids=["Dataset", "selected", "IterableDataset", "mapped", "DatasetDict", "callables"],
)
def test_python_objects(out, texts, source, names):
    corpus = tokenize(source(texts), out)
    assert [shard.name for shard in corpus.shards] == names
    assert documents(corpus) == ids_of(texts)
    assert count(source(texts)).per_id.tolist() == serial_count(ids_of(texts), 300)


@pytest.mark.parametrize("stored", ["Dataset", "IterableDataset", "splits", "parquet", "jsonl"])
def test_ids_are_counted_as_they_are(tmp_path, stored):
    rows = [[5, 299, 5], [], None, [0]]
    inputs = Dataset.from_dict({"text": ["not read"] * 4, "input_ids": rows})
    if stored == "IterableDataset":
        inputs = inputs.to_iterable_dataset(2)
    elif stored == "splits":
        inputs = IterableDatasetDict(train=inputs.to_iterable_dataset(2))
    elif stored == "parquet":
        pq.write_table(inputs.data.table, inputs := tmp_path / "a.parquet")
    elif stored == "jsonl":
        inputs = write_jsonl(tmp_path / "a.jsonl", inputs.to_list())
    counts = count(inputs)
    assert counts.per_id.tolist() == serial_count(filter(None, rows), 300)
    assert (counts.num_documents, counts.num_empty, counts.summary["ids_field"]) == (4, 2, "input_ids")
    assert count(inputs, text_field="text").num_tokens == 4 * len(ids_of(["not read"])[0])


def test_ready_made_ids_are_stored_with_their_masks(tmp_path, out):
    source = write_jsonl(tmp_path / "a.jsonl", [{"input_ids": [5, 6, 7], "assistant_masks": [0, 1, 1]}])
    corpus = tokenize(source, out, ids_field="input_ids")
    assert (corpus[0].tolist(), corpus.mask(0).tolist()) == ([5, 6, 7], [0, 1, 1])


def test_padded_ids_are_refused(tmp_path, out):
    records = [{"input_ids": [5, 6], "attention_mask": mask} for mask in ([1, 1], [1, 0])]
    with pytest.raises(RayprepError, match="line 2: attention_mask shows padding"):
        tokenize(write_jsonl(tmp_path / "a.jsonl", records), out, ids_field="input_ids")


def test_a_stream_with_a_tokenizer_reads_the_text_and_not_the_ids_beside_it(tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": "hello", "input_ids": [1, 2]}])
    (expected,) = ids_of(["hello"])
    (batch,) = stream(source, tokenizer=TINY, seq_len=len(expected), batch_size=1, workers=0)
    assert batch["input_ids"].tolist() == [expected]


def test_ids_of_another_tokenizer_are_refused():
    with pytest.raises(RayprepError, match="row 2: id 300 is outside this tokenizer's 300 ids"):
        count(Dataset.from_dict({"input_ids": [[1], [2, 300]]}), on_error="skip")


@pytest.mark.parametrize("save", ["in", "in/part-000.jsonl/counts.npy"])
def test_counts_that_cannot_be_saved_are_not_made(shards, tmp_path, save):
    with pytest.raises(RayprepError, match=r"is a folder|part-000\.jsonl"):
        count({"a": lambda: pytest.fail("the input was read")}, save=tmp_path / save)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "no-such/tokenizer"}, "cannot load the tokenizer"),
        ({"tokenizer": 5}, "`tokenizer` must be a hub name"),
        ({"eos_token": "<none>"}, "not a token of this tokenizer"),
        ({"workers": -1}, "`workers` must be"),
        ({"on_error": "ignore"}, "`on_error` must be"),
        ({"max_record_mb": float("inf")}, "`max_record_mb` must be"),
        ({"max_record_mb": float("nan")}, "`max_record_mb` must be"),
        ({"keep": "text,"}, "`keep` must list field names"),
        ({"messages_field": "text"}, "holds text, not messages"),
    ],
)
def test_a_wrong_option_changes_nothing(shards, out, options, message):
    with pytest.raises(RayprepError, match=message):
        tokenize(shards, out, **options)
    assert not out.exists()
