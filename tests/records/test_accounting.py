"""Dropped records and warnings reach every summary, however the work was cut up or resumed."""

import json
from dataclasses import replace

import pytest

import rayprep
from rayprep import cli
from rayprep.records.encoder import TextEncoder
from tests.sizes import cut_up
from tests.texts import contents, write_jsonl
from tests.tiny import TINY, count, documents, ids_of, tokenize

FILES = {
    "a": ["one", "spam", ""],
    "b": ["two", "three", {"text": 5}, "odd", "ad", "spam", "odd"],
    "c": ["odd"],
}
REASONS = {"spam": "is spam", "ad": "is an <ad>"}
WARNING = 'It is odd; see `keep`. Found in 3 records, first in document 3 of shard "b".'
EXPECTED = {"num_dropped": 3, "dropped": {"is an <ad>": 1, "is spam": 2}, "num_empty": 1, "num_skipped": 1}


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """The files, for an encoder that drops some of their records and warns of others."""
    encode = TextEncoder.encode

    def encode_and_judge(encoder, chunk, engine):
        texts = list(enumerate(chunk.values("text")))
        odd = [position for position, text in texts if text == "odd"]
        return replace(
            encode(encoder, chunk, engine),
            dropped={position: REASONS[text] for position, text in texts if text in REASONS},
            warnings={"It is odd; see `keep`.": odd} if odd else {},
        )

    monkeypatch.setattr(TextEncoder, "encode", encode_and_judge)
    for name, records in FILES.items():
        write_jsonl(tmp_path / "in" / f"{name}.jsonl", records)
    return tmp_path / "in"


def test_every_function_reports_them(inputs, out, tmp_path):
    corpus = tokenize(inputs, out, on_error="skip")
    assert documents(corpus) == ids_of(["one", "", "", "two", "three", "", "odd", "", "", "odd", "odd"])
    streams = [
        rayprep.stream(inputs, tokenizer=TINY, on_error="skip", seq_len=4, batch_size=1, workers=0),
        rayprep.stream(out, seq_len=4, batch_size=1, workers=0),
    ]
    assert all(map(list, streams))
    for summary in [
        corpus.summary,
        tokenize(inputs, out, on_error="skip").summary,
        count(inputs, on_error="skip").summary,
        rayprep.export(out, tmp_path / "export", to="parquet", workers=0),
        rayprep.pack(out, tmp_path / "packed", seq_len=4, workers=0),
        *(stream.summary for stream in streams),
    ]:
        assert {key: summary[key] for key in EXPECTED} == EXPECTED
        assert summary["warnings"] == [WARNING]
    assert (rayprep.verify(out).counts.num_dropped, corpus.summary["special_tokens_in_text"]) == (3, {})


def test_the_commands_and_the_report_show_them(inputs, out, tmp_path, capsys):
    def printed(*arguments):
        with pytest.raises(SystemExit, match="0"):
            cli.run(list(map(str, arguments)))
        return capsys.readouterr().out

    warning = WARNING.replace("`keep`", "--keep")
    run = "tokenize", inputs, "-o", out, "--tokenizer", TINY, "--on-error", "skip", "--workers", 0
    for arguments in run, ("info", out):
        assert all(text in printed(*arguments) for text in (warning, "2 records: is spam"))
        summary = json.loads(printed(*arguments, "--json"))
        assert (summary["warnings"], summary["dropped"]) == ([warning], EXPECTED["dropped"])
    printed("report", out, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for text in "It is odd; see --keep.", "Dropped: is an &lt;ad&gt;</td><td>1<", "Tokenized</td><td>6<":
        assert text in page


def test_parts_and_chunks_change_nothing(inputs, tmp_path, monkeypatch):
    tokenize(inputs, tmp_path / "whole", on_error="skip")
    cut_up(monkeypatch, part_bytes=30, chunk_bytes=1)
    assert tokenize(inputs, tmp_path / "parts", on_error="skip").summary["warnings"] == [WARNING]
    assert count(inputs, on_error="skip").summary["warnings"] == [WARNING]
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")
