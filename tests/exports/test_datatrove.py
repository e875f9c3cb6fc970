import numpy as np
import pyarrow.parquet as pq
import pytest
from datatrove.pipeline.tokens.merger import DocumentTokenizerMerger, load_doc_ends
from datatrove.utils.dataset import DatatroveFolderDataset

from tests.analysis.storing import store
from tests.corpora import write_corpus
from tests.exports.exporting import documents_of, export, names_in, random_shards


@pytest.mark.parametrize(("vocab_size", "token_size"), [(65_536, 2), (200_000, 4)])
def test_datatrove_reads_the_ids_and_positions(tmp_path, vocab_size, token_size):
    shards = [*random_shards([0, 40, 25], vocab_size=vocab_size), [[], []], [[vocab_size - 1] * 9]]
    out = export(write_corpus(tmp_path / "c", shards, vocab_size=vocab_size), tmp_path / "out", "datatrove")

    expected = []  # windows of 8 + 1 tokens, which do not cross files
    for shard in shards:
        tokens = [(id_, position) for document in shard for position, id_ in enumerate(document)]
        for start in range(0, len(tokens) - 8, 9):
            ids, positions = zip(*tokens[start : start + 9], strict=True)
            expected.append((list(ids), [min(position, n) for n, position in enumerate(positions)]))
    dataset = DatatroveFolderDataset(str(out), 8, token_size=token_size, return_positions=True)
    rows = [dataset[number] for number in range(len(dataset))]
    assert [(row["input_ids"].tolist(), row["positions"].tolist()) for row in rows] == expected


def test_datatrove_merges_the_files(tmp_path):
    shards = random_shards([10, 0, 10], vocab_size=70_000)
    corpus = write_corpus(tmp_path / "c", shards, vocab_size=70_000, tokenizer="odd|name\n")
    out, merged = export(corpus, tmp_path / "out", "datatrove"), tmp_path / "merged"
    DocumentTokenizerMerger(str(out), str(merged), "all", shuffle=False, progress=False).run()
    assert (merged / "all.ds.metadata").read_text().startswith("odd_name\\n|4\n")
    ends = load_doc_ends((merged / "000_all.ds.index").open("rb"))
    documents = np.split(np.fromfile(merged / "000_all.ds", "<u4"), ends[:-1])
    assert [ids.tolist() for ids in documents] == [ids for ids in documents_of(shards) if ids]


def test_the_layout_stays_and_kept_columns_follow_their_documents(tmp_path):
    records = [{"text": text, "id": n} for n, text in enumerate(["one", "", "two three"])]
    out = export(store(tmp_path, {"a/x": records}, keep=["id"]), tmp_path / "out", "datatrove")
    assert names_in(out) == ["a/x.ds", "a/x.ds.index", "a/x.ds.metadata", "a/x.parquet"]
    assert (out / "a/x.ds.metadata").read_text().partition("|")[2].startswith("2\n5\n")
    assert np.fromfile(out / "a/x.ds.index", "<u8").tolist() == [2, 5]
    assert pq.read_table(out / "a/x.parquet").to_pydict() == {"id": [0, 2]}
