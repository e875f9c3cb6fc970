import pytest

from tests.sources.reading import chunks, column, with_causes, write

TEXT = "\none\n two\u2028é \n \n\nthree\n"


@pytest.mark.parametrize("data", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n")], ids=["clean", "windows"])
@pytest.mark.parametrize(
    ("unit", "documents", "lines"),
    [
        ("file", [TEXT], [1]),
        ("line", ["one", " two\u2028é ", "three"], [2, 3, 6]),
        ("paragraph", ["one\n two\u2028é ", "three"], [2, 6]),
    ],
)
def test_units(tmp_path, data, unit, documents, lines):
    (chunk,) = chunks(write(tmp_path / "a.txt", data), text_unit=unit, optional_fields=("id",))
    assert chunk.columns == {"text": documents, "id": [None] * len(documents)}
    assert chunk.lines == lines


def test_an_empty_file_is_one_empty_document(tmp_path):
    assert column(write(tmp_path / "a.txt", "")) == [""]


def test_invalid_bytes_spoil_one_document(tmp_path):
    texts, causes = with_causes(write(tmp_path / "a.txt", b"a\ncaf\xe9\nb"), text_unit="line")
    assert texts == ["a", None, "b"]
    assert "`encoding`" in causes[2]


def test_a_document_is_the_text_field_and_no_other(tmp_path):
    path = write(tmp_path / "a.txt", "a")
    assert column(path, "content") == ["a"]
    assert with_causes(path, fields=("prompt", "completion"), field_type=None)[1] == {
        1: 'no field "prompt" (found: text)'
    }
    assert with_causes(path, fields=("id",), field_type=None)[1] == {1: 'no field "id" (found: text)'}
