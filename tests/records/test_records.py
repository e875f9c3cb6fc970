"""Bad records, unreadable files and kept columns, through whole runs."""

import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayprep import RayprepError
from rayprep.sources.input_file import zstd
from tests.texts import write_jsonl
from tests.tiny import count, documents, ids_of, tokenize


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (rb'{"text": "\ud800"}', "lone surrogate"),
        (b'{"text": "\xff"}', "invalid UTF-8"),
        (b'{"text": "a" "b"}', "broken JSON"),
        (b'{"text": 12}', "is not text"),
        (b'{"body": "a"}', 'no field "text"'),
        (b"[1]", "not an object"),
    ],
)
def test_a_bad_record_fails_or_keeps_its_place(tmp_path, out, line, cause):
    file = tmp_path / "a.jsonl"
    file.write_bytes(b'{"text": "one"}\n\n' + line + b'\n{"text": "three"}\n')
    with pytest.raises(RayprepError, match=rf"(?s)a\.jsonl line 3: .*{cause}.*on_error=.skip"):
        tokenize(file, out)
    assert not list(out.glob("a.*"))

    corpus = tokenize(file, out, on_error="skip")
    assert documents(corpus) == ids_of(["one", "", "three"])
    assert (corpus.counts.num_skipped, corpus.counts.num_empty) == (1, 0)
    listed = json.loads((out / "a.skipped.jsonl").read_text())
    assert (listed["document"], listed["line"]) == (1, 3)
    assert cause in listed["cause"]
    assert corpus.summary["skipped"] == [{"input": str(file), **listed}]
    assert count(file, on_error="skip").summary["skipped"] == corpus.summary["skipped"]


def test_the_summary_lists_the_first_skipped_records_and_the_file_all(tmp_path, out):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": 5}] * 150)
    summary = tokenize(file, out, on_error="skip").summary
    assert [record["line"] for record in summary["skipped"]] == list(range(1, 101))
    assert len((out / "a.skipped.jsonl").read_text().splitlines()) == summary["num_skipped"] == 150


@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_a_wrong_field_name_changes_nothing(tmp_path, out, on_error):
    file = write_jsonl(tmp_path / "a.jsonl", [{"id": 1, "content": "A text"}])
    with pytest.raises(RayprepError, match=r'\(found: id, content\); try `text_field="content"`$'):
        tokenize(file, out, on_error=on_error)
    assert not out.exists()


@pytest.mark.parametrize(
    ("suffix", "compress"), [("", bytes), (".gz", gzip.compress), (".zst", zstd.compress)]
)
def test_a_cut_file_is_never_published(tmp_path, out, suffix, compress):
    # Long enough that the cut lies beyond the first look at the file.
    lines = b"".join(b'{"text": "%d", "unread": "%s"}\n' % (n, b"x" * 1000) for n in range(3000))
    file = tmp_path / f"a.jsonl{suffix}"
    file.write_bytes(compress(lines)[:-5])
    with pytest.raises(RayprepError, match=f"{file}.*cut short"):
        tokenize(file, out, on_error="skip")
    assert [path.name for path in out.iterdir()] == ["__rayprep__"]


CAPPED = """
import resource, sys
import psutil
from rayprep import RayprepError
from tests.tiny import tokenize

sys.modules["torch"] = None  # slow to import
tokenize({"warm-up": lambda: ["text"]}, sys.argv[1])
cap = psutil.Process().memory_info().data + (500 << 20)
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for format in "jsonl", "json", "csv", "text":
    try:
        tokenize(sys.argv[2], sys.argv[1], format=format, on_error="skip", overwrite=True)
    except RayprepError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limit")
def test_a_record_without_end_is_refused_under_a_memory_cap(tmp_path, out):
    file = tmp_path / "endless.zst"
    file.write_bytes(zstd.compress(b'{"text": "') + zstd.compress(b"a" * (16 << 20)) * 256)
    run = subprocess.run([sys.executable, "-c", CAPPED, out, file], capture_output=True, text=True)
    assert run.stdout.count("larger than 64 MB; raise `max_record_mb`") == 4, run.stderr


def test_the_record_limit_is_an_option(tmp_path, out):
    file = write_jsonl(tmp_path / "a.jsonl", ["short", "long " * 1000])
    with pytest.raises(RayprepError, match="line 2: a record is larger than"):
        tokenize(file, out, max_record_mb=0.004)
    assert len(tokenize(file, out, max_record_mb=0.005)) == 2


def test_kept_columns_are_row_for_row(tmp_path, out):
    records = [
        {"text": "one", "id": 1, "meta": {"url": "a"}},
        {"text": "", "id": 2},
        {"id": 3},
        {"text": "four", "id": None, "meta": {"url": "d"}},
    ]
    write_jsonl(tmp_path / "in" / "a.jsonl", records)
    pq.write_table(pa.table({"text": ["five"], "id": pa.array([5], "int8")}), tmp_path / "in" / "b.parquet")
    (tmp_path / "in" / "c.jsonl").touch()
    tokenize(tmp_path / "in", out, keep="id, meta.url", on_error="skip")
    assert [pq.read_table(out / f"{name}.parquet").to_pydict() for name in "abc"] == [
        {"id": [1, 2, None, None], "meta.url": ["a", None, None, "d"]},
        {"id": [5], "meta.url": [None]},
        {"id": [], "meta.url": []},
    ]


@pytest.mark.parametrize(
    ("keep", "message"), [("url", r'no field "url" \(found: text, id\)'), ("id", 'cannot store column "id"')]
)
def test_a_column_that_cannot_be_kept_is_refused(tmp_path, out, keep, message):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "id": 1}, {"text": "b", "id": "two"}])
    with pytest.raises(RayprepError, match=message):
        tokenize(file, out, keep=keep)


def test_a_lone_surrogate_is_found_after_a_field_that_holds_a_number(tmp_path, out):
    file = tmp_path / "a.jsonl"
    file.write_text('{"text": 5, "id": "\\ud800"}\n{"text": "a", "id": "b"}\n')
    tokenize(file, out, keep="id", on_error="skip")
    assert pq.read_table(out / "a.parquet").to_pydict() == {"id": [None, "b"]}
