import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from datatrove.pipeline.tokens.merger import DocumentTokenizerMerger, load_doc_ends
from datatrove.utils.dataset import DatatroveFolderDataset
from transformers import AutoTokenizer

import rayprep
from rayprep.commands.export.datatrove import DatatroveWriter
from rayprep.commands.export.writer import Writer
from rayprep.corpus.folder import DONE, receipt_path
from tests.commands.export.exporting import documents_of, export, random_shards
from tests.corpora import write_corpus
from tests.storing import WORDS, store, word_tokenizer
from tests.texts import call_command, contents
from tests.tokenizers_used import GPT2


def reader(corpus, folder, **options):
    settings = rayprep.export(corpus, folder, to="datatrove", workers=0)["read_with"]
    return DatatroveFolderDataset(**settings["DatatroveFolderDataset"], **options)


@pytest.mark.parametrize("vocab_size", [65_536, 200_000])
def test_datatrove_reads_the_ids_and_positions(tmp_path, vocab_size):
    shards = [*random_shards([0, 40, 25], vocab_size=vocab_size), [[], []], [[vocab_size - 1] * 9]]
    corpus = write_corpus(tmp_path / "c", shards, vocab_size=vocab_size)

    expected = []  # windows of 8 + 1 tokens
    tokens = [(id_, position) for ids in documents_of(shards) for position, id_ in enumerate(ids)]
    for start in range(0, len(tokens) - 8, 9):
        ids, positions = zip(*tokens[start : start + 9], strict=True)
        expected.append((list(ids), [min(position, n) for n, position in enumerate(positions)]))
    dataset = reader(corpus, tmp_path / "out", seq_len=8, return_positions=True)
    rows = [dataset[number] for number in range(len(dataset))]
    assert [(row["input_ids"].tolist(), row["positions"].tolist()) for row in rows] == expected


def test_datatrove_merges_the_files(tmp_path):
    shards = random_shards([10, 0, 10], vocab_size=70_000)
    corpus = write_corpus(tmp_path / "c", shards, vocab_size=70_000, tokenizer="odd|name\n")
    out, merged = export(corpus, tmp_path / "out", "datatrove", shard_tokens=99), tmp_path / "merged"
    DocumentTokenizerMerger(str(out), str(merged), "all", shuffle=False, progress=False).run()
    assert (merged / "all.ds.metadata").read_text().startswith("odd_name\\n|4\n")
    ends = load_doc_ends((merged / "000_all.ds.index").open("rb"))
    documents = np.split(np.fromfile(merged / "000_all.ds", "<u4"), ends[:-1])
    assert [ids.tolist() for ids in documents] == [ids for ids in documents_of(shards) if ids]


def test_kept_columns_follow_their_documents(tmp_path):
    records = [{"text": text, "id": n} for n, text in enumerate(["one", "", "two three"])]
    out = export(store(tmp_path, {"a/x": records}, keep=["id"]), tmp_path / "out", "datatrove")
    assert (out / "part-00000.ds.metadata").read_text().partition("|")[2].startswith("2\n5\n")
    assert np.fromfile(out / "part-00000.ds.index", "<u8").tolist() == [2, 5]
    assert pq.read_table(out / "part-00000.parquet").to_pydict() == {"id": [0, 2]}


def named_tokenizer(folder):
    (heading,) = {path.read_text().splitlines()[0] for path in folder.glob("*.metadata")}
    name, _ = heading.split("|")
    return name


def test_the_reader_loses_under_a_hundredth_of_many_small_shards(tmp_path):
    shards, names = random_shards([45] * 40), [f"folder-{number // 10}/{number:02}" for number in range(40)]
    corpus = write_corpus(tmp_path / "c", shards, names=names)
    dataset = reader(corpus, tmp_path / "out", seq_len=255)
    read = documents_of(dataset[number]["input_ids"].tolist() for number in range(len(dataset)))
    assert read == documents_of(documents_of(shards))[: len(read)]
    assert len(read) > 0.99 * corpus.num_tokens


@pytest.mark.parametrize("is_finished", [True, False])
def test_an_export_with_a_file_for_each_shard_is_replaced(tmp_path, monkeypatch, is_finished):
    files = {"part-00000": [{"text": "a"}], "en/a": [{"text": "b"}], "de/b": [{"text": "c"}]}
    corpus, out = store(tmp_path, files, tokenizer=GPT2), tmp_path / "out"
    with monkeypatch.context() as patch:  # The first release kept the corpus's shards.
        patch.setattr(DatatroveWriter, "output_shards", Writer.output_shards)
        assert (export(corpus, out, "datatrove") / "en/a.ds").exists()
    if not is_finished:
        (out / DONE).unlink()
        (out / receipt_path("en/a")).unlink()

    export(corpus, out, "datatrove")
    assert contents(out) == contents(export(corpus, tmp_path / "fresh", "datatrove"))
    assert named_tokenizer(out) == GPT2


@pytest.mark.parametrize("given", ["folder", "object"])
def test_the_name_of_a_local_tokenizer_loads_from_anywhere(tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    word_tokenizer().save_pretrained("mine")
    corpus = store(tmp_path, {"a": [{"text": "one"}]}, tokenizer="mine" if given == "folder" else None)
    export(corpus, "out", "datatrove")
    out = export(corpus, (tmp_path / "out").rename(tmp_path / "moved"), "datatrove")
    shutil.rmtree("mine")
    shutil.rmtree(corpus.path)
    monkeypatch.chdir("/")
    assert AutoTokenizer.from_pretrained(named_tokenizer(out)).get_vocab() == WORDS


def test_an_old_name_on_the_hub_is_kept(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    tokenizer.name_or_path = "gpt2"
    out = export(store(tmp_path, {"a": [{"text": "a"}]}, tokenizer=tokenizer), tmp_path / "out", "datatrove")
    assert named_tokenizer(out) == "gpt2"


def test_a_path_that_nanotron_cannot_load_gets_a_warning(tmp_path):
    corpus, out = store(tmp_path, {"a": [{"text": "one"}]}), tmp_path / "o|t"
    (warning,) = rayprep.export(corpus, out, to="datatrove", workers=0)["warnings"]
    assert "nanotron cannot load the tokenizer" in warning


def test_exports_for_another_machine_name_the_tokenizer_where_it_will_be(tmp_path):
    corpus, there = store(tmp_path, {"a": [{"text": "one"}]}), tmp_path / "there/tokenizer"
    first = export(corpus, tmp_path / "o|t", "datatrove")
    summary = rayprep.export(corpus, first, to="datatrove", tokenizer_name=str(there), workers=0)
    assert summary["warnings"] == []
    ended = call_command(
        "export", corpus.path, "-o", tmp_path / "b", "--to=datatrove", "--tokenizer-name", there
    )
    assert ended.returncode == 0, ended.stderr
    moved = first.rename(there.parent)
    assert named_tokenizer(moved) == named_tokenizer(tmp_path / "b")
    assert AutoTokenizer.from_pretrained(named_tokenizer(moved)).get_vocab() == WORDS


@pytest.mark.parametrize(
    ("to", "name"), [("datatrove", ""), ("datatrove", "a|b"), ("datatrove", "a\n"), ("parquet", "a")]
)
def test_a_tokenizer_name_that_cannot_be_written_is_refused(tmp_path, to, name):
    with pytest.raises(rayprep.RayprepError, match="`tokenizer_name`"):
        export(write_corpus(tmp_path / "c", [[[1]]]), tmp_path / "out", to, tokenizer_name=name)
