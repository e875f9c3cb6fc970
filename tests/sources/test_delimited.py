import csv
import io

import pytest

from rayprep.errors import RayprepError
from tests.sources.reading import TEXTS, chunks, column, with_causes, write


def table(header=("id", "text"), **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([header, *enumerate(TEXTS)])
    return file.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        table(),
        table(lineterminator="\n")[:-1],
        table(quoting=csv.QUOTE_ALL),
        table(delimiter=";"),
        table(delimiter="\t"),
        table(header=("ID", " Text ")),
        "\ufeff" + table(),
        "\n" * 50 + table().replace("plain\r\n", "plain\r\n\r\n,\r\n") + ",,\n",
        "My corpus\n\n" + table(),
        "Text,\n" + table(),
        "Export, March\n" + table(delimiter=";"),
        "id, text\n" + "".join(f'1, "{text.replace(chr(34), chr(34) * 2)}"\n' for text in TEXTS),
        "sep=;\n" + table(delimiter=";"),
    ],
    ids=lambda data: ascii(data[:16]),
)
def test_a_file_as_saved_reads_as_the_clean_one(tmp_path, data):
    assert column(write(tmp_path / "a.csv", data)) == TEXTS


@pytest.mark.parametrize(
    "data", [",type,text\n0,text,a\n1,code,b\n", ",text\n0,a\n1,b\n", "Text\nid,text\n0,a\n1,b"]
)
def test_the_header_is_told_from_a_row_that_holds_its_name(tmp_path, data):
    assert column(write(tmp_path / "a.csv", data)) == ["a", "b"]


def test_an_unnamed_index_column_is_no_sign_of_a_title(tmp_path):
    assert column(write(tmp_path / "a.csv", ",text\n0,text\n1,b\n")) == ["text", "b"]


def test_tsv_with_optional_fields(tmp_path):
    (chunk,) = chunks(write(tmp_path / "a.tsv", table(delimiter="\t")), optional_fields=("id", "url"))
    assert chunk.values("text") == TEXTS
    assert chunk.values("id") == [str(number) for number in range(len(TEXTS))]
    assert chunk.values("url") == [None] * len(TEXTS)


def test_one_column_with_an_empty_and_a_long_text(tmp_path):
    long = "x" * 200_000
    assert column(write(tmp_path / "a.csv", f'text\na;b\n""\n\n{long}\n')) == ["a;b", "", long]


@pytest.mark.parametrize("data", ["", "\n\n", "id,text\n"])
def test_no_rows(tmp_path, data):
    assert column(write(tmp_path / "a.csv", data)) == []


@pytest.mark.parametrize(
    ("row", "cause"),
    [(b"2,x,y", "3 cells"), (b"2", "1 cell "), (b"2,caf\xe9", "invalid UTF-8"), (b'2,"x" y', "quote")],
)
def test_a_bad_row_keeps_its_place(tmp_path, row, cause):
    texts, causes = with_causes(write(tmp_path / "a.csv", b'id,text\n1,"a\na"\n%s\n3,b\n' % row))
    assert texts == ["a\na", None, "b"]
    assert cause in causes[4]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("id;content\n1;a\n", r'no field "text" \(found: id, content\); try `text_field="content"`'),
        ("Title\nid,review,lang\n1,long words,en\n", 'try `text_field="review"`'),
        ("id,kind,body\n1,text,a\n2,text,b\n", 'no field "text"'),
        ("id,kind,body\n\n1,text,a\n\n2,text,b\n", 'no field "text"'),
        ("word\nhello\ntext\nworld\n", 'no field "text"'),
        ("text\nimage|text|audio\nb\n", "line 2: this may be a header below a title"),
        ("Export, May\nid,text\n1,a\n", "If line 2 is the header"),
        ("Text,TEXT\na,b\n", '2 columns are named "text"'),
        ('id,text\n1,a\n2,"b\nc', "line 3: a quote is never closed"),
        ("id,text,url\n1,a,u\n2,b", "line 3: the file is cut short"),
        ('id,text\n1,"a\n2,"b"\n', "line 2: .*quote"),
    ],
)
def test_what_is_ambiguous_or_cut_is_refused(tmp_path, data, message):
    with pytest.raises(RayprepError, match=r"a\.csv.*" + message):
        chunks(write(tmp_path / "a.csv", data))


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_a_quote_that_swallows_rows_gives_a_warning_and_can_be_turned_off(tmp_path, delimiter):
    data = 'id|text\n0|a\n1|"It began\n2|middle\n3|and ended."\n'.replace("|", delimiter)
    (chunk,) = chunks(path := write(tmp_path / "a.tsv", data))
    assert chunk.values("text") == ["a", "It began\n2|middle\n3|and ended.".replace("|", delimiter)]
    assert list(chunk.warnings.values()) == [[1]]
    assert column(path, no_quoting=True) == ["a", '"It began', "middle", 'and ended."']


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize(
    "text", ["Dear Al\nyes, we can", "def f():\n\treturn 1", "rows\n1,2\n3,4,5", "a\nb,c", "a\n\n"]
)
def test_ordinary_cells_of_several_lines_give_no_warning(tmp_path, text, delimiter):
    (chunk,) = chunks(write(tmp_path / "a.csv", f'id{delimiter}text\n1{delimiter}"{text}"\n'))
    assert (chunk.values("text"), chunk.warnings) == ([text], {})
