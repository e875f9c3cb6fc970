import csv
import gzip
import re
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest

import rayprep
from rayprep.cli.summaries import of_export
from tests.commands.export.exporting import documents_of, export, random_shards
from tests.corpora import write_corpus
from tests.packing.reference import random_masks
from tests.storing import store, store_texts
from tests.tokenizers_used import GPT2, expected_ids


@pytest.fixture(scope="module")
def olmo():
    """Import OLMo-core's readers from the folder that `make setup` gives them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(sys.prefix, "olmo-core"))
        import olmo_core.data

        yield olmo_core.data


def rows_of(config_type, folder, tokenizer, **options):
    work = str(folder.parent / "work")
    dataset = config_type.glob(f"{folder}/*.npy", tokenizer=tokenizer, work_dir=work, **options).build()
    dataset.prepare()
    return [dataset[number] for number in range(len(dataset))]


def packed_documents(olmo, settings, work, sequence_length):
    """Read an export with its summary's settings. Return the ids and mask of all that is no padding."""
    dataset = olmo.NumpyPackedFSLDatasetConfig(
        tokenizer=olmo.TokenizerConfig(**settings["TokenizerConfig"]),
        sequence_length=sequence_length,
        work_dir=str(work),
        **settings["NumpyPackedFSLDatasetConfig"],
    ).build()
    dataset.prepare()
    found = []
    for row in map(dataset.__getitem__, range(len(dataset))):
        ids, masks = (row[key].int().split(row["doc_lens"].tolist()) for key in ("input_ids", "label_mask"))
        found += [(it.tolist(), mask.tolist()) for it, mask in zip(ids, masks, strict=True) if mask.any()]
    return sorted(found)


def table_of(path):
    with gzip.open(path, "rt") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("vocab_size", [256, 257, 65_536, 65_537])
def test_olmo_reads_the_ids_with_the_type_that_it_assumes(tmp_path, olmo, vocab_size):
    shards = [*random_shards([0, 40, 25], vocab_size=vocab_size), [[], []], [[vocab_size - 1] * 9]]
    corpus = write_corpus(tmp_path / "c", shards, vocab_size=vocab_size)
    out = export(corpus, tmp_path / "out", "olmo", shard_tokens=400)
    tokenizer = olmo.TokenizerConfig(vocab_size=vocab_size, eos_token_id=0, pad_token_id=0)
    rows = rows_of(olmo.NumpyFSLDatasetConfig, out, tokenizer, sequence_length=1)
    assert [row["input_ids"].item() for row in rows] == documents_of(documents_of(shards))


def test_olmo_finds_the_same_documents_by_the_eos_and_by_the_table(tmp_path, olmo):
    texts = ["One text.", "", "Another one, which is longer.", "é"]
    summary = rayprep.export(
        store_texts(tmp_path, texts, tokenizer=GPT2), tmp_path / "out", to="olmo", workers=0
    )
    path = tmp_path / "out/part-00000.npy"
    for by_eos in True, False:
        bounds = olmo.utils.iter_document_indices(
            path, use_array_if_local=by_eos, eos_token_id=50256, dtype=np.uint16
        )
        found = [olmo.utils.load_array_slice(path, *ends, np.uint16).tolist() for ends in bounds]
        assert found == [ids for ids in expected_ids(GPT2, texts) if ids]
    assert summary["warnings"] == []


def test_the_printed_settings_read_every_token_and_every_bound_of_gpt2(tmp_path, olmo):
    texts = ["One text.", "Another one.", "A third one, " + "which is long, " * 9, "The last."]
    corpus = store_texts(tmp_path, texts, tokenizer=GPT2)
    summary = rayprep.export(corpus, tmp_path / "out", to="olmo", workers=0)
    printed = re.findall(r"read with +(\w+)(\(.*\))", "\n".join(of_export(summary)))
    settings = {name: eval(f"dict{arguments}") for name, arguments in printed}
    documents = expected_ids(GPT2, texts)

    pieces = [ids[start : start + 16] for ids in documents for start in range(0, len(ids), 16)]
    assert [ids for ids, _ in packed_documents(olmo, settings, tmp_path / "packing", 16)] == sorted(pieces)
    tokenizer = olmo.TokenizerConfig(**settings["TokenizerConfig"])
    options = {"sequence_length": corpus.num_tokens, "generate_doc_lengths": True}
    (row,) = rows_of(olmo.NumpyFSLDatasetConfig, tmp_path / "out", tokenizer, **options)
    assert row["doc_lens"].tolist() == list(map(len, documents))


def test_olmo_packs_conversations_whole_with_their_masks(tmp_path, olmo):
    # The EOS is 0, and it also occurs inside the documents, as after each turn of a conversation.
    shards = random_shards([20, 0, 20], vocab_size=5, longest=16)
    masks = [random_masks(Random(0), shard) for shard in shards]
    corpus, out = write_corpus(tmp_path / "c", shards, masks=masks, vocab_size=300), tmp_path / "out"
    with pytest.warns(rayprep.RayprepWarning, match="use_array_if_local=False.*label_mask_paths"):
        settings = rayprep.export(corpus, out, to="olmo", shard_tokens=150, workers=0)["read_with"]

    expected = zip(documents_of(shards), documents_of(masks), strict=True)
    assert packed_documents(olmo, settings, tmp_path / "work", 16) == sorted(
        (ids, list(map(int, mask))) for ids, mask in expected if any(mask)
    )


def test_the_table_leads_back_to_the_corpus_and_follows_it(tmp_path, monkeypatch):
    monkeypatch.setattr("rayprep.commands.export.olmo.CHUNK_DOCUMENTS", 2)
    records = [{"text": text} for text in ["one", "", "", "", "two three", "one two"]]
    corpus = store(tmp_path, {"a": records[:1], 'b/c,"d"': records})
    out = export(corpus, tmp_path / "out", "olmo", shard_tokens=7)
    assert [table_of(path) for path in sorted(out.glob("*.csv.gz"))] == [
        [["0", "2", "0", "a", "0"], ["2", "4", "1", 'b/c,"d"', "0"], ["4", "7", "5", 'b/c,"d"', "4"]],
        [["0", "3", "6", 'b/c,"d"', "5"]],
    ]
    assert (out / "part-00000.csv.gz").read_bytes()[3:8] == bytes(5)  # It holds no name and no time.

    renamed = store(tmp_path / "renamed", {"a": records[:1], "e": records})
    export(renamed, out, "olmo", shard_tokens=7)
    assert table_of(out / "part-00001.csv.gz") == [["0", "3", "6", "e", "5"]]
