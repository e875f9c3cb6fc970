"""Inputs that only resemble a side file, a table, a partition or binary data are read as what they are."""

import pytest

from tests.sources.reading import write
from tests.tiny import documents, ids_of, tokenize

RECORD = '{"text": "a"}\n'


@pytest.mark.parametrize(
    ("files", "texts"),
    [
        ({"text=raw/a.jsonl": RECORD + '{"other": 1}\n'}, ["a", ""]),
        ({"a.jsonl": "\0" * 512 + "broken\n" + RECORD}, ["", "a"]),
        (
            {"a.txt": "a", "b.txt": "wide".encode("utf-16"), "c.txt": b"\x89PNG\r\n\x1a\n" + bytes(99)},
            ["a", "", ""],
        ),
        ({"a.txt": "%PDF-1.4 starts a PDF."}, ["%PDF-1.4 starts a PDF."]),
        ({"a.txt": "a", "robots.txt": "ROBOT: Hello."}, ["a", "ROBOT: Hello."]),
        ({"a.txt": "a", "constraints.txt": "x <= 3 and y >= 2"}, ["a", "x <= 3 and y >= 2"]),
        ({"a/requirements.txt": "numpy", "b/requirements.txt": "ray>=2"}, ["numpy", "ray>=2"]),
        ({"a.jsonl": RECORD, "_committed_by.log": "the crawler"}, ["a"]),
        ({"a.jsonl": RECORD, "_spark_metadata/.keep": ""}, ["a"]),
    ],
)
def test_the_records_are_read(tmp_path, files, texts):
    for name, contents in files.items():
        write(tmp_path / "in" / name, contents)
    assert documents(tokenize(tmp_path / "in", tmp_path / "out", on_error="skip")) == ids_of(texts)


def test_a_named_file_of_prose_is_data_whatever_it_is_called(tmp_path):
    files = [write(tmp_path / "a.jsonl"), write(tmp_path / "requirements.txt", "It shall be quick.")]
    assert documents(tokenize(files, tmp_path / "out")) == ids_of(["a", "It shall be quick."])
