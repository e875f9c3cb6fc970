"""`version1/` was written by the first release. Every later one must pass with it: never write it again."""

import json
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import rayprep
from tests.texts import write_jsonl
from tests.tiny import documents, identities, ids_of, rewritten, tokenize
from tests.tokenizers_used import auto

STORED = Path(__file__).parent / "version1"
INPUTS_TIME = 1_700_000_000  # as the receipts have it; git keeps no times


def records(pattern):
    files = sorted(STORED.glob(pattern))
    return [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]


def stored_texts():
    texts = [record["text"] for record in records("text-inputs/**/*.jsonl")]
    return [text if isinstance(text, str) else "" for text in texts]


def test_the_text_corpus_opens_whole(tmp_path):
    corpus, expected = rayprep.verify(STORED / "text"), ids_of(stored_texts())
    assert documents(corpus) == [corpus[number].tolist() for number in range(9)] == expected
    assert [(shard.name, shard.num_documents) for shard in corpus.shards] == [
        ("harbour", 5),
        ("inland/orchard", 4),
    ]
    assert corpus.counts.per_id.tolist() == [sum(ids.count(id_) for ids in expected) for id_ in range(300)]
    assert (corpus.counts.num_empty, corpus.counts.num_skipped) == (2, 1)

    rayprep.export(corpus, tmp_path, to="parquet", workers=0)
    assert pq.read_table(tmp_path / "harbour.parquet")["id"].to_pylist() == [0, 1, 2, 3, 4]


def test_the_masked_corpus_opens_whole():
    corpus, decode = rayprep.verify(STORED / "completion"), auto(str(STORED / "completion/tokenizer")).decode
    pairs = records("completion-inputs/*.jsonl")
    assert documents(corpus) == ids_of([pair["prompt"] + pair["completion"] for pair in pairs])
    supervised = [decode(ids[corpus.mask(number) == 1]) for number, ids in enumerate(corpus)]
    assert supervised == [pair["completion"] + "<eos>" for pair in pairs]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("text", {"keep": "id", "on_error": "skip"}),
        ("completion", {"prompt_field": "prompt", "completion_field": "completion"}),
    ],
)
def test_a_run_resumes_on_it(tmp_path, out, name, options):
    inputs = shutil.copytree(STORED / f"{name}-inputs", tmp_path / "in")
    for file in inputs.rglob("*.jsonl"):
        os.utime(file, (INPUTS_TIME, INPUTS_TIME))
    write_jsonl(inputs / "zebra.jsonl", [{"text": "New text", "prompt": "New", "completion": " text"}])
    before = identities(shutil.copytree(STORED / name, out))

    corpus = rayprep.verify(tokenize(inputs, out, **options))
    assert rewritten(out, before) == ["zebra"]
    assert documents(corpus) == documents(rayprep.load(STORED / name)) + ids_of(["New text"])


@pytest.mark.parametrize("saved", records("loader-states.jsonl"), ids=lambda saved: saved["rows"])
def test_a_loader_resumes_where_its_state_was_saved(saved):
    concat = rayprep.PackedDataset(STORED / "text", seq_len=24)
    best_fit = rayprep.PackedDataset(STORED / "text", seq_len=24, strategy="best-fit")
    rows = {
        "concat": concat,
        "best-fit": best_fit,
        "masked": rayprep.PackedDataset(STORED / "completion", seq_len=24),
        "split": concat.split(validation=0.3, seed=1)[0],
        "mix": rayprep.mix([concat, best_fit], weights=[0.7, 0.3]),
    }
    loader = rayprep.Loader(rows[saved["rows"]], batch_size=1, seed=7)
    loader.load_state_dict(saved["state"])
    assert [batch["labels"][0].tolist() for batch in loader] == saved["labels_to_come"]
