import struct

import numpy as np
import pyarrow.parquet as pq
import pytest

import rayprep
from tests.commands.export.exporting import documents_of, export, random_shards
from tests.corpora import write_corpus
from tests.storing import store, store_texts
from tests.texts import real_texts
from tests.tokenizers_used import GPT2, ROBERTA, auto


def files_in(folder, magic=20240520, version=1, dtype="<u2"):
    """Read the files with the checks of llm.c's loaders. The defaults are those of its GPT-2 trainers."""
    files = []
    for path in sorted(folder.glob("*.bin")):
        data = path.read_bytes()
        header, ids = struct.unpack_from("<256i", data), np.frombuffer(data[1024:], dtype)
        assert header == (magic, version, len(ids), *[0] * 253)
        assert len(ids)
        files.append(ids.tolist())
    return files


@pytest.mark.parametrize("no_eos", [False, True])
def test_the_end_of_text_comes_before_each_document(tmp_path, no_eos):
    texts = [text[:200] for text in real_texts()[:30]] + ["", "a"]
    records = [{"text": text, "id": number} for number, text in enumerate(texts)]
    corpus = store(tmp_path, {"a": records[:3], "b/c": records[3:]}, tokenizer=GPT2, no_eos=no_eos, keep="id")
    summary = rayprep.export(corpus, tmp_path / "out", to="llmc", shard_tokens=400, workers=0)

    expected = [[50256, *auto(GPT2).encode(text)] if text else [] for text in texts]
    files = files_in(tmp_path / "out")
    kept = [pq.read_table(path)["id"].to_pylist() for path in sorted(tmp_path.glob("out/*.parquet"))]
    assert files == [documents_of(expected[number] for number in numbers) for numbers in kept]
    assert documents_of(kept) == [number for number, text in enumerate(texts) if text]
    assert len(files) > 1
    assert max(map(len, files)) <= 400
    assert summary["num_tokens"] == sum(map(len, expected))


def test_a_document_that_begins_with_a_bos_stays_as_it_is(tmp_path):
    texts = ["One text.", "Another."]
    out = export(store_texts(tmp_path, texts, tokenizer=ROBERTA), tmp_path / "out", "llmc")
    assert files_in(out) == [documents_of(auto(ROBERTA)(texts).input_ids)]


def test_ready_made_ids_get_one_delimiter_wherever_they_had_theirs(tmp_path):
    records = [{"ids": ids} for ids in ([1, 2, 0], [0, 3], [], [2], [0], [1, 0, 1, 0])]
    out = export(store(tmp_path, {"a": records}, ids_field="ids"), tmp_path / "out", "llmc")
    assert files_in(out) == [[0, 1, 2, 0, 3, 0, 2, 0, 0, 1, 0, 1]]


def test_added_delimiters_count_towards_the_size_of_a_file(tmp_path):
    out = export(store_texts(tmp_path, ["one"] * 6, no_eos=True), tmp_path / "out", "llmc", shard_tokens=6)
    assert files_in(out) == [[0, 1] * 3] * 2


def test_a_large_vocabulary_gets_the_header_of_llama_3(tmp_path):
    shards = random_shards([9, 0, 9], vocab_size=128_256)
    corpus = write_corpus(tmp_path / "c", shards, vocab_size=128_256)
    warnings = rayprep.export(corpus, tmp_path / "out", to="llmc", workers=0)["warnings"]
    assert files_in(tmp_path / "out", 20240801, 7, "<u4") == [documents_of(documents_of(shards))]
    assert "uint32" in warnings[0]
    assert "no EOS" in warnings[1]


@pytest.mark.parametrize(("shard_tokens", "is_short"), [(4, True), (7, False)])
def test_a_file_that_is_too_short_for_a_step_gets_a_warning(tmp_path, monkeypatch, shard_tokens, is_short):
    monkeypatch.setattr("rayprep.commands.export.llmc.USUAL_STEP_TOKENS", 2)
    corpus = store_texts(tmp_path, ["one"] * 3)
    summary = rayprep.export(corpus, tmp_path / "out", to="llmc", shard_tokens=shard_tokens, workers=0)
    assert ["only 2 tokens" in warning for warning in summary["warnings"]] == [True] * is_short
