"""Origins and kept columns through every step, and the folders inside a corpus."""

import datetime
import gzip
import json
import shutil
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayprep
from rayprep import DamagedCorpusError, RayprepError
from rayprep.corpus.pages import CheckedReader
from tests.commands.blend.blends import blend
from tests.commands.clean.cleaning import dedup
from tests.commands.clean.plain import prose, written
from tests.corpora import write_corpus
from tests.corpus.released import STORED
from tests.texts import call_command, contents, write_jsonl
from tests.tiny import documents, flip, ids_of, tokenize

TEXTS = [written(prose(n % 50, 20)) for n in range(60)]
RECORDS = [{"text": text, "id": n, "url": f"page/{n}"} for n, text in enumerate(TEXTS)]
SHARDS = {
    "code/c": RECORDS[:10],
    "web/a": RECORDS[10:30],
    "web/deep/b": RECORDS[30:],
    "webby": [{"text": ""}],
}


@pytest.fixture
def corpus(corpus_of):
    return corpus_of(SHARDS, keep="id,url")


@pytest.mark.slow
def test_an_origin_survives_dedups_and_blends(corpus, tmp_path):
    unique = dedup(corpus, tmp_path / "unique")
    first = blend([f"{unique.path}/web", f"{unique.path}/code"], tmp_path / "first", tokens=20_000)
    again = blend(dedup(first, tmp_path / "once", exact=True), tmp_path / "again", shard_tokens=1000)
    assert len(again) == 50
    for folder in "tokens", "unique", "first", "once":
        shutil.rmtree(tmp_path / folder)
    for number, ids in enumerate(documents(again)):
        origin = again.origin(number)
        record = json.loads((tmp_path / "tokens-text" / origin.input).read_text().splitlines()[origin.record])
        assert ids_of([record.pop("text")]) == [ids]
        assert (origin.columns, f"{origin.shard}.jsonl") == (record, origin.input)
        assert origin.corpus == f"unique/{origin.shard.split('/')[0]}"
    stored = b"".join(path.read_bytes() for path in (tmp_path / "again").rglob("*") if path.is_file())
    assert tmp_path.name.encode() not in stored


def test_the_origin_in_a_corpus_that_tokenize_wrote(tmp_path, out):
    lines = "".join(json.dumps(record) + "\n" for record in [{"text": 5}, *RECORDS] * 150)
    (tmp_path / "in" / "en").mkdir(parents=True)
    (tmp_path / "in" / "en" / "x.v2.JSONL.gz").write_bytes(gzip.compress(lines.encode()))
    corpus = tokenize(tmp_path / "in", out, keep="id", on_error="skip")
    origin = corpus.origin(-1)
    assert (origin.corpus, origin.input, origin.shard) == (None, "en/x.v2.JSONL.gz", "en/x.v2")
    assert (origin.record, origin.columns) == (9149, {"id": 59})
    assert [corpus.origin(n).columns["id"] for n in (8191, 8192)] == [8191 % 61 - 1, 8192 % 61 - 1]
    with pytest.raises(IndexError):
        corpus.origin(9150)
    assert tokenize({"made": lambda: ["A text"]}, tmp_path / "made").origin(0).input is None


def test_a_released_corpus_gives_what_it_has(out):
    origin = rayprep.load(STORED / "text").origin(6)
    assert (origin.input, origin.shard, origin.record) == (None, "inland/orchard", 1)
    assert origin.columns == pq.read_table(STORED / "text/inland/orchard.parquet").to_pylist()[1]
    blended = blend(STORED / "text" / "inland", out)
    assert {blended.origin(n).shard for n in range(len(blended))} == {"inland/orchard"}


@pytest.mark.parametrize("is_cut", [False, True])
def test_kept_columns_of_any_type_carry_over_and_missing_ones_are_null(
    corpus_of, tmp_path, out, request, is_cut
):
    columns = {
        "key": [0.5, None],
        "ids": pa.array(["en", "de"]).dictionary_encode(),
        "day": [datetime.date(2020, 1, 2), None],
        "raw": [b"\xff", b""],
        "view": pa.array(["a rather long string", "b"], pa.string_view()),
        "nested": [{"tags": ["a", "b"]}, None],
    }
    table = pa.table({"text": TEXTS[:2], **columns})
    pq.write_table(table, tmp_path / "typed.parquet")
    typed = tokenize(tmp_path / "typed.parquet", tmp_path / "typed", keep=list(columns))
    whole = corpus_of([{"text": TEXTS[2], "key": 7}], "whole", keep="key")
    if is_cut:
        request.getfixturevalue("_small_tasks")
    blended = blend([typed, whole, corpus_of(TEXTS[3:4], "bare")], out, no_shuffle=True)
    nulls = dict.fromkeys(columns)
    expected = [*table.drop_columns("text").to_pylist(), nulls | {"key": 7}, nulls]
    assert [blended.origin(n).columns for n in range(4)] == expected
    rayprep.export(blended, tmp_path / "export", to="parquet", workers=0, progress=False)
    assert pq.read_table(tmp_path / "export").select(list(columns)).to_pylist() == expected
    shown = json.loads(call_command("show", out, 0, "--json").stdout)["origin"]["columns"]
    assert (shown["day"], shown["nested"]) == ("2020-01-02", {"tags": ["a", "b"]})


@pytest.mark.parametrize(
    ("values", "cause"), [((1, "a"), "disagree on the type"), ((2**60 + 1, 0.5), "none fits")]
)
def test_kept_columns_that_fit_no_type_are_refused(corpus_of, out, values, cause):
    corpora = [corpus_of([{"text": "a", "id": value}], f"s{n}", keep="id") for n, value in enumerate(values)]
    with pytest.raises(RayprepError, match=cause):
        blend(corpora, out)


def test_sources_of_one_name_are_told_apart(corpus_of, out):
    corpora = [
        corpus_of([text], name) for text, name in zip(TEXTS, ["en/tokens", "de/tokens", "code"], strict=False)
    ]
    blended = blend(corpora, out, no_shuffle=True)
    assert [blended.origin(n).corpus for n in range(3)] == ["en/tokens", "de/tokens", "code"]


def test_corpora_that_end_their_documents_differently(corpus, corpus_of, tmp_path, out):
    bare = corpus_of(TEXTS[:3], "bare", no_eos=True)
    summary = blend([corpus, bare], out).summary
    assert summary["eos_token"] is None
    assert "start or end with different tokens" in summary["warnings"][0]


@pytest.mark.parametrize("frame", ["no EOS", "another EOS", "bare ids", "ids with a BOS"])
def test_a_text_is_excluded_whatever_tokens_frame_it(corpus_of, tmp_path, frame):
    texts = corpus_of(TEXTS[:50], "texts")
    bos = [0] * (frame == "ids with a BOS")
    ids = {"ids": lambda: [{"ids": bos + document[:-1]} for document in ids_of(TEXTS[:3])]}
    options = {"no EOS": {"no_eos": True}, "another EOS": {"eos_token": "Z"}}.get(frame)
    other = (
        corpus_of(TEXTS[:3], "other", **options)
        if options
        else tokenize(ids, tmp_path / "ids", ids_field="ids")
    )
    assert documents(blend(texts, tmp_path / "a", exclude=other, no_shuffle=True)) == ids_of(TEXTS[3:50])
    with pytest.raises(RayprepError, match="no tokens that are not excluded"):
        blend(other, tmp_path / "b", exclude=texts)


def test_the_folders_of_one_corpus_share_its_manifest(tmp_path):
    write_corpus(tmp_path / "c", [[[1]], [[2]]], names=["a/x", "b/x"])
    one, other = (rayprep.load(tmp_path / "c" / name) for name in "ab")
    assert one._stored.whole is other._stored.whole
    write_corpus(tmp_path / "c", [[[3]], [[4]]], names=["a/x", "b/x"])
    assert documents(rayprep.load(tmp_path / "c/a")) == [[3]]


def test_an_origin_is_read_without_arrows_threads(corpus, monkeypatch):
    """Such a thread can still hold a Python buffer when Python exits, which aborts the process."""
    readers = set()

    view = CheckedReader.view
    monkeypatch.setattr(
        CheckedReader, "view", lambda *call: readers.add(threading.get_ident()) or view(*call)
    )
    assert corpus.origin(3).columns == {"id": 3, "url": "page/3"}
    assert readers == {threading.get_ident()}


def test_a_damaged_origin_is_reported(corpus, tmp_path, out):
    blend(corpus, out)
    flip(out / "part-00000.origins", at=3)
    with pytest.raises(DamagedCorpusError, match="part-00000"):
        rayprep.load(out).origin(0)
    with pytest.raises(DamagedCorpusError, match="part-00000"):
        blend(out, tmp_path / "again")


def test_a_folder_inside_a_corpus_is_a_corpus(corpus, tmp_path):
    unique = dedup(corpus, tmp_path / "unique")
    web = rayprep.verify(f"{unique.path}/web/", progress=False)
    assert (web.path, [shard.name for shard in web.shards]) == (f"{unique.path}/web", ["web/a", "web/deep/b"])
    assert documents(web) == documents(unique)[10:60]
    assert web.origin(21) == unique.origin(31)
    assert documents(rayprep.load(tmp_path / "unique/web/deep")) == documents(unique)[30:60]
    ids = np.concatenate(list(web))
    rows = rayprep.PackedDataset(web, seq_len=len(ids))
    assert [row["input_ids"].tolist() for row in rows] == [ids.tolist()]
    exported = rayprep.export(web, tmp_path / "export", to="parquet", workers=0, progress=False)
    assert exported["num_tokens"] == len(ids)
    rayprep.report(web, tmp_path / "report.html")

    expected = np.bincount(ids, minlength=300).tolist()
    assert web.counts.per_id.tolist() == expected
    shutil.rmtree(tmp_path / "unique" / "__rayprep__" / "receipts")
    assert rayprep.load(web.path).counts.per_id.tolist() == expected


def test_a_stream_takes_a_folder_for_a_corpus_only_if_it_holds_shards(corpus, tmp_path):
    def streamed(source, expected, **options):
        stream = rayprep.stream(source, seq_len=len(expected), batch_size=1, workers=0, **options)
        return [batch["input_ids"].tolist() for batch in stream] == [[expected]]

    assert streamed(f"{corpus.path}/code", [id_ for ids in documents(corpus)[:10] for id_ in ids])
    (raw := tmp_path / "tokens" / "raw").mkdir()
    write_jsonl(raw / "a.jsonl", RECORDS[:1])
    assert streamed(raw, documents(corpus)[0], tokenizer=f"{corpus.path}/tokenizer")


def test_one_folder_can_be_cleaned_against_another(corpus, out):
    cleaned = rayprep.verify(dedup(f"{corpus.path}/web", out, against=f"{corpus.path}/code"), progress=False)
    assert cleaned.summary["dropped"] == {"in_other_corpus": 10}
    assert TEXTS[2] in call_command("show", out, 42).stdout.partition("Its match")[2]
    with pytest.raises(RayprepError, match="a copy of itself"):
        dedup(f"{corpus.path}/web", out, against=corpus)
    with pytest.raises(RayprepError, match="shards in common"):
        blend([f"{corpus.path}/web", f"{corpus.path}/web/deep"], out)


def test_a_link_to_a_folder_is_followed(corpus, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "tokens" / "web")
    assert documents(rayprep.load(tmp_path / "link")) == documents(corpus)[10:60]
    assert documents(rayprep.load(tmp_path / "link" / "deep")) == documents(corpus)[30:60]
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    (tmp_path / "broken").symlink_to(tmp_path / "gone")
    for name in "loop", "broken":
        with pytest.raises(RayprepError, match=name):
            rayprep.load(tmp_path / name)


def test_a_folder_that_the_corpus_lacks_is_named(corpus, tmp_path):
    for folder in "we", "tokenizer", "webb":
        with pytest.raises(RayprepError, match=f'has no folder "{folder}"'):
            rayprep.load(f"{corpus.path}/{folder}")
    (tmp_path / "manifest.json").write_text('{"name": "another program"}')
    with pytest.raises(RayprepError, match="is not a corpus"):
        rayprep.load(tmp_path / "tokens-text" / "web")
    (tmp_path / "tokens" / "manifest.json").unlink()
    with pytest.raises(RayprepError, match="which is not a finished corpus"):
        rayprep.load(tmp_path / "tokens" / "web")


def test_a_folder_in_a_bucket(corpus, tmp_path, out, bucket):
    bucket.store.upload(tmp_path / "tokens", f"{bucket.uri}/tokens")
    web, local = rayprep.load(f"{bucket.uri}/tokens/web"), rayprep.load(f"{corpus.path}/web")
    assert web.counts.per_id.tolist() == local.counts.per_id.tolist()
    assert web.origin(25) == local.origin(25)
    assert contents(blend(web, out).path) == contents(blend(local, tmp_path / "local").path)
    with pytest.raises(RayprepError, match="is not a corpus"):
        rayprep.load(f"{bucket.uri}/nothing/here")


def test_show_prints_the_origin(corpus, tmp_path):
    write_jsonl(tmp_path / "odd.jsonl", [{"text": "Odd", "url": "\x1b[2J" + "x" * 999}])
    odd = tokenize(tmp_path / "odd.jsonl", tmp_path / "odd", keep="url")
    blend([odd, f"{corpus.path}/web"], tmp_path / "train", no_shuffle=True)
    printed = call_command("show", tmp_path / "train", 22).stdout
    assert "record 1 of web/deep/b.jsonl, by way of tokens/web" in printed
    assert 'url = "page/31"' in printed
    printed = call_command("show", tmp_path / "train", 0).stdout
    assert ("\x1b" in printed, "x" * 999 in printed, "record 0 of odd.jsonl" in printed) == (
        False,
        False,
        True,
    )
    printed = call_command("show", dedup(corpus, tmp_path / "unique").path + "/web", 45).stdout
    assert "record 25 of web/deep/b.jsonl" in printed
    assert "a duplicate of document 5 of unique" in printed


def test_info_says_when_the_sources_of_a_blend_were_counted_before_cleaning(corpus, tmp_path):
    blended = blend(corpus, tmp_path / "train")
    assert "; 1 epochs\n" in call_command("info", blended.path).stdout
    assert (
        "; 1 epochs, before cleaning\n"
        in call_command("info", dedup(blended, tmp_path / "unique").path).stdout
    )
