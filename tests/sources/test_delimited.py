import csv
import io
import random
from contextlib import suppress

import pandas as pd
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
        ('id,text\n1,"a\n2,"b"\n', "line 3: .*no_quoting"),
    ],
)
def test_what_is_ambiguous_or_cut_is_refused(tmp_path, data, message):
    with pytest.raises(RayprepError, match=r"a\.csv.*" + message):
        chunks(write(tmp_path / "a.csv", data))


def unquoted(texts, delimiter="\t"):
    return "".join(f"{id_}{delimiter}{text}\n" for id_, text in [("id", "text"), *enumerate(texts)])


@pytest.mark.parametrize(
    ("texts", "delimiter", "line"),
    [
        (["a", '"It began', "middle", 'and ended."'], "\t", 3),
        (["a", '"It began', "middle", 'and ended."'], ",", 3),
        (["a"] * 5000 + ['"It began', 'and ended."'], "\t", 5002),
        (['"It began', *["middle " * 100] * 2000, 'and ended."'], "\t", 2),
        (["plain", '"A quotation."'], "\t", 3),
        (['"Well, yes."', "plain"], "\t", 2),
        (['"A quotation."', 'a 5" disk'], ",", 2),
    ],
)
def test_quotes_that_can_be_read_both_ways_are_refused(tmp_path, texts, delimiter, line):
    path = write(tmp_path / "a.tsv", unquoted(texts, delimiter))
    with pytest.raises(RayprepError, match=f"line {line}: this may be a quoted cell.*no_quoting"):
        chunks(path)
    assert column(path, no_quoting=True) == texts


@pytest.mark.parametrize(
    "texts",
    [
        ['"It began', "middle", 'and ended."', 'He said "no".'],
        ['a 5" disk', '"A quotation."'],
        ['"Hello," she said.', "b"],
        ['"It began', 'and "ended" here'],
    ],
)
def test_a_tsv_that_shows_it_has_no_quoting_needs_no_flag(tmp_path, texts):
    assert column(write(tmp_path / "a.tsv", unquoted(texts))) == texts


def test_an_unquoted_tsv_is_read_right_or_refused(tmp_path):
    rng = random.Random(0)
    for _ in range(300):
        texts = ["plain", *(rng.choice(['"a', 'a"', '"a b"', 'a "b" c', "a, b", '"a" b']) for _ in range(4))]
        with suppress(RayprepError):
            assert column(write(tmp_path / "a.tsv", unquoted(texts))) == texts


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("shape", [{}, {"index": False}, {"header": False}])
def test_what_pandas_quotes_needs_no_flag(tmp_path, delimiter, quoting, shape):
    cells = [
        "Dear Al\nyes, we can",
        "def f():\n\treturn 1",
        "rows\n1,2\n3,4,5",
        "a\nb,c",
        "a\n\n",
        '"a"',
        "a",
    ]
    columns = ("id", "text") if "header" in shape else ()
    for texts in [["plain", cell] for cell in cells] + [["a\n1\tb\n2,c", 'say "hi"']]:
        pd.DataFrame({"text": texts}).to_csv(tmp_path / "a.tsv", sep=delimiter, quoting=quoting, **shape)
        # In one column, a quoted text of several lines has the same bytes as unquoted rows.
        is_bare = (delimiter, quoting) == ("\t", csv.QUOTE_MINIMAL) and "index" in shape
        if is_bare and texts[1] in (cells[0], *cells[2:5]):
            with pytest.raises(RayprepError, match="a quoted cell of several lines, or several rows"):
                column(tmp_path / "a.tsv")
        elif delimiter == "\t" or "index" not in shape:
            assert column(tmp_path / "a.tsv", columns=columns) == texts


def test_excel_quotes_commas_in_tsv_and_any_cell_of_csv_may_be_quoted(tmp_path):
    excel = 'id\ttext\r\n1\tplain\r\n2\t"Well, yes."\r\n'
    assert column(write(tmp_path / "a.tsv", excel)) == ["plain", "Well, yes."]
    assert column(write(tmp_path / "a.csv", 'id,text\n1,plain\n2,"yes"\n')) == ["plain", "yes"]
    assert column(write(tmp_path / "a.csv", 'id,text\n1,5" disk\n2,"a, b"\n')) == ['5" disk', "a, b"]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("header", [[], ["ID", "Text"]])
def test_columns_names_the_cells_of_a_file_without_a_header(tmp_path, delimiter, header):
    data = table(header, delimiter=delimiter)
    assert column(write(tmp_path / "a.csv", data), columns=("id", "text")) == TEXTS


def test_a_file_without_a_header_is_refused_with_columns_that_read_it(tmp_path):
    path = write(tmp_path / "a.csv", "7,What is this?,x\n8,And this?,y\n")
    with pytest.raises(RayprepError, match=r"If the file has no header, .* with `columns`") as error:
        chunks(path)
    assert "text_field" not in str(error.value)
    assert column(path, columns=("column1", "text", "column3")) == ["What is this?", "And this?"]
    assert "3 cells and `columns` names 2" in with_causes(path, columns=("id", "text"))[1][1]
    with pytest.raises(RayprepError, match='`columns` has no field "text"'):
        chunks(path, columns=("a", "b", "c"))


def test_a_tsv_of_one_column_does_not_lose_rows_between_two_quotes(tmp_path):
    data = 'text\n"Wait, she said\nHe did not\nso go"\nThe end\n'
    with pytest.raises(
        RayprepError, match=r"line 2: this may be a quoted cell of several lines, or several rows"
    ):
        column(write(tmp_path / "a.tsv", data))
    assert column(tmp_path / "a.tsv", no_quoting=True) == data.splitlines()[1:]
    assert len(column(write(tmp_path / "a.csv", data))) == 2
    assert column(write(tmp_path / "b.tsv", 'text\n"Say ""hi""\nand go"\n')) == ['Say "hi"\nand go']
