import gzip
import io
import lzma
import random
import re
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayprep.errors import RayprepError
from tests.sources.reading import (
    COMPRESSORS,
    POINTER,
    TEXTS,
    chunks,
    column,
    jsonl,
    shards,
    tar,
    with_causes,
    write,
)

LINES = jsonl(["some text"] * 1000)
TEXT_SUFFIXES = ["txt", "jsonl", "json", "csv"]


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.jsonl", LINES)
    return file.getvalue()


def refusal(path):
    """Return why the file cannot be read. A .txt file that is not UTF-8 may instead be one bad record."""
    try:
        texts, causes = with_causes(path)
    except RayprepError as error:
        return str(error)
    assert (path.suffix, texts) == (".txt", [None])
    return causes[1]


def parquet():
    file = io.BytesIO()
    pq.write_table(pa.table({"text": TEXTS}), file, compression=None)
    return file.getvalue()


@pytest.mark.parametrize(
    "suffix", [*TEXT_SUFFIXES, "parquet", "arrow", "jsonl.gz", "txt.zst", "csv.bz2", "txt.xz"]
)
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (POINTER, "Git LFS pointer.*git lfs pull"),
        (POINTER.replace("\n", "\r\n"), "Git LFS pointer"),
        ("/annex/objects/SHA256E-s5--0123.txt\n", "git-annex pointer"),
        (zipped(), "zip archive; unpack"),
        (tar(), "tar archive; unpack"),
    ],
    ids=["lfs", "lfs on windows", "annex", "zip", "tar"],
)
def test_pointers_and_archives_are_named_under_every_suffix(tmp_path, suffix, data, message):
    assert re.search(message, refusal(write(tmp_path / f"a.{suffix}", data)))


@pytest.mark.parametrize("suffix", TEXT_SUFFIXES)
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (LINES.decode().encode("utf-16"), 'encoding="utf-16"'),
        (LINES.decode().encode("utf-32"), 'encoding="utf-32"'),
        (LINES.decode().encode("utf-16-le"), 'encoding="utf-16-le"'),
        ("это просто текст".encode("utf-16-be"), 'encoding="utf-16-be"'),
        ("漢字".encode("utf-16"), 'encoding="utf-16"'),
        (parquet(), 'format="parquet"'),
        (b"%PDF-1.7\n1 0 obj\n", "type pdf"),
        (bytes(100), "binary data"),
        (random.Random(0).randbytes(10_000), "binary data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_text_is_refused(tmp_path, suffix, data, message):
    assert re.search(message, refusal(write(tmp_path / f"a.{suffix}", data)))


def test_a_compressed_tar_is_not_text(tmp_path):
    with pytest.raises(RayprepError, match="tar archive"):
        chunks(write(tmp_path / "a.xz", lzma.compress(tar(tarfile.GNU_FORMAT))), format="text")


@pytest.mark.parametrize("data", [LINES, jsonl(["a"])], ids=["long", "short"])
@pytest.mark.parametrize(
    ("suffix", "name"), [("gz", "gzip"), ("zst", "zstd"), ("bz2", "bzip2"), ("xz", "xz")]
)
def test_the_compression_is_suggested_and_can_be_named(tmp_path, suffix, name, data):
    for file in "a.jsonl", "a.jsonl.xz" if suffix == "gz" else "a.jsonl.gz":
        path = write(tmp_path / file, COMPRESSORS[suffix](data))
        with pytest.raises(RayprepError, match=f'compression="{name}"'):
            chunks(path)
        assert len(column(path, compression=name)) == data.count(b"\n")


def test_a_file_that_was_decompressed_on_download(tmp_path):
    path = write(tmp_path / "a.jsonl.gz")
    with pytest.raises(RayprepError, match='compression="none"'):
        chunks(path)
    assert column(path, compression="none") == ["a"]


def test_a_misnamed_file_is_refused_before_it_is_split(tmp_path):
    with pytest.raises(RayprepError, match="gzip"):
        shards(write(tmp_path / "a.jsonl", gzip.compress(LINES)))[0].split(10)


@pytest.mark.parametrize(
    "text",
    [
        "a\0b",
        "\0One stray here,\0 and one there.\0",
        "1\x01a\x01b\n" * 9,
        "MZ, BM, %!",
        POINTER + "is a pointer.",
    ],
)
def test_unusual_text_is_still_text(tmp_path, text):
    assert column(write(tmp_path / "a.txt", text)) == [text]


def test_a_hole_of_nuls_spoils_only_its_json_record(tmp_path):
    path = write(tmp_path / "a.jsonl", jsonl(["a"]) + bytes(500) + b"\n" + jsonl(["b"]))
    assert with_causes(path)[0] == ["a", None, "b"]
