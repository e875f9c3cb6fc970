"""What a stream gives. With no workers it packs as the actor does, and needs no Ray."""

import pickle
from random import Random

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayprep
from rayprep import RayprepError
from tests.commands.stream.expected import assert_batches, batches
from tests.corpora import write_corpus
from tests.packing import reference
from tests.sizes import small_scans, small_stream_parts
from tests.texts import write_jsonl, write_shards
from tests.tiny import TINY
from tests.tokenizers_used import SMOLLM2, auto, expected_ids


def stream(source, **options):
    return rayprep.stream(source, **{"seq_len": 4, "batch_size": 2, "workers": 0} | options)


@pytest.mark.parametrize("seed", range(40))
def test_each_rank_gets_the_stored_rows_from_any_batch_on(tmp_path, monkeypatch, seed):
    random = Random(seed)
    small_scans(monkeypatch, random.randint(1, 60))
    documents, cut = reference.random_documents(random, random.randint(0, 45), 20), random.randint(0, 15)
    corpus = write_corpus(tmp_path, [documents[:cut], documents[cut:20], documents[20:]])
    seq_len, size, world = random.randint(1, 12), random.randint(1, 3), random.randint(1, 3)
    long = random.choice([None, None, None, "split", "truncate", "drop"])
    packing = {"strategy": "best-fit", "long_documents": long} if long else {}
    rows = rayprep.PackedDataset(corpus, seq_len=seq_len, **packing)
    options = {"seq_len": seq_len, "batch_size": size, "world_size": world, **packing}

    whole = stream(corpus, **options)
    for rank in range(world):
        expected = batches(documents, seq_len, size, rank=rank, world_size=world, **packing)
        loader = rayprep.Loader(rows, batch_size=size, rank=rank, world_size=world, shuffle=False)
        assert_batches(whole.shard(rank), expected)
        assert_batches(loader, expected)
        for start in {1, len(expected) // 2, max(len(expected) - 1, 0), len(expected), len(expected) + 1}:
            assert_batches(stream(corpus, start_batch=start, **options).shard(rank), expected[start:])
    stats = reference.stats(documents, reference.pack(documents, seq_len, **packing), seq_len, long)
    stats |= {"num_documents": len(documents), "num_tokens": sum(map(len, documents))}
    assert stats.items() <= whole.summary.items()


def test_files_give_the_batches_of_their_corpus(tmp_path, monkeypatch):
    small_stream_parts(monkeypatch, 5000)
    texts = write_shards(tmp_path / "in", per_shard=10)
    (tmp_path / "in/counts.npy").touch()  # as `count --save` may leave it
    expected = batches(expected_ids(TINY, texts), 64, 2)
    from_files = stream(tmp_path / "in", tokenizer=TINY, seq_len=64)
    assert_batches(from_files, expected)
    assert_batches(from_files, expected)
    assert_batches(pickle.loads(pickle.dumps(from_files.shard(0))), expected)
    rayprep.tokenize(tmp_path / "in", tmp_path / "out", tokenizer=TINY, workers=0)
    assert_batches(stream(tmp_path / "out", tokenizer=TINY, seq_len=64), expected)
    with pytest.raises(RayprepError, match="was made with tokenizer, not HuggingFaceTB"):
        stream(tmp_path / "out", tokenizer=SMOLLM2)


def test_skipped_and_empty_records_are_counted(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["one", {"text": 2}, "", "two"])
    with pytest.raises(RayprepError, match=r"a\.jsonl line 2"):
        list(stream(path, tokenizer=TINY))
    skipping = stream(path, tokenizer=TINY, on_error="skip")
    with pytest.raises(RayprepError, match="once it has been read"):
        _ = skipping.summary
    assert_batches(skipping, batches(expected_ids(TINY, ["one", "two"]), 4, 2))
    assert {"num_documents": 4, "num_skipped": 1, "num_empty": 1}.items() <= skipping.summary.items()


def test_a_stored_corpus_streams_without_its_kept_columns(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "one two", "id": 7}])
    corpus = rayprep.tokenize(path, tmp_path / "out", tokenizer=TINY, keep="id", workers=0)
    (tmp_path / "out/a.parquet").unlink()
    assert_batches(stream(corpus), batches(expected_ids(TINY, ["one two"]), 4, 2))


@pytest.mark.parametrize("has_masks", [False, True])
@pytest.mark.parametrize("kind", ["stored", "parquet", "jsonl", "dataset"])
def test_tokenized_data_needs_no_tokenizer_and_keeps_its_masks(tmp_path, kind, has_masks):
    random = Random(0)
    documents = reference.random_documents(random, 30, 12)
    masks = reference.random_masks(random, documents) if has_masks else None
    table = pa.table({"input_ids": documents} | ({"assistant_masks": masks} if masks else {}))
    pq.write_table(table, tmp_path / "a.parquet")
    source = {
        "stored": write_corpus(tmp_path / "stored", [documents], masks=masks and [masks]),
        "parquet": tmp_path / "a.parquet",
        "jsonl": write_jsonl(tmp_path / "a.jsonl", table.to_pylist()),
        "dataset": datasets.Dataset(table),
    }[kind]
    packing = {"strategy": "best-fit", "long_documents": "truncate", "masks": masks} if masks else {}
    assert_batches(stream(source, seq_len=8), batches(documents, 8, 2, **packing))


def test_only_a_reply_reaches_the_labels(tmp_path):
    turns = [{"role": "user", "content": "Two and two?"}, {"role": "assistant", "content": "Four."}]
    path = write_jsonl(tmp_path / "a.jsonl", [{"messages": turns}] * 2)
    (batch,) = stream(path, tokenizer=SMOLLM2, messages_field="messages", seq_len=128)
    assert auto(SMOLLM2).decode(batch["labels"][batch["labels"] != -100]) == "Four.<|im_end|>" * 2


def test_the_format_options_apply(tmp_path):
    corpus = write_corpus(tmp_path, [[[1, 2, 3], [4, 5, 6, 7]]])
    (batch,) = stream(corpus, flatten=True, segment_ids=True, return_tensors="pt")
    assert batch["input_ids"].numpy().tolist() == [[1, 2, 3, 4, 5, 6, 7, 0]]
    assert batch["cu_seq_lens_q"].tolist() == [0, 3, 4, 7, 8]
    assert batch["segment_ids"].tolist() == [[1, 1, 1, 2, 3, 3, 3, 0]]
    (batch,) = stream(corpus, reset_positions=False)
    assert batch["position_ids"].tolist() == [[0, 1, 2, 3]] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "`batch_size` must be"),
        ({"start_batch": -1}, "`start_batch` must be"),
        ({"world_size": 2}, r"through \.shard\(rank\)"),
        ({"text_field": "body"}, "tokenized already"),
        ({"long_documents": "drop"}, "pass `strategy=.best-fit"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(RayprepError, match=message):
        list(stream(write_corpus(tmp_path, [[[1]]]), **options))


def test_text_needs_a_tokenizer(tmp_path):
    with pytest.raises(RayprepError, match="give a `tokenizer`"):
        stream(write_jsonl(tmp_path / "a.jsonl", ["one"]))
