"""`where` keeps the records that SQL would keep, whatever their format."""

import itertools
import re
import sqlite3
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayprep import RayprepError
from rayprep.records.expressions.condition import Condition
from tests.records.filtering import INPUTS, NESTED, as_csv, as_jsonl, kept_positions
from tests.texts import write_jsonl
from tests.tiny import count, documents, ids_of, tokenize

GRID = [
    {"text": f"Record {number}", "a": a, "b": b, "lang": lang, "flag": flag}
    for number, (a, b, lang, flag) in enumerate(
        itertools.product([0, 3, 10, None], [0.0, 2.5, 9.0, None], ["en", "de", None], [True, False, None])
    )
]
DATABASE = sqlite3.connect(":memory:")
DATABASE.execute("create table grid (a integer, b real, lang text, flag boolean)")
DATABASE.executemany("insert into grid values (:a, :b, :lang, :flag)", GRID)


def sql_answers(condition):
    sql = condition.replace("none", "null")
    return [None if row[0] is None else bool(row[0]) for row in DATABASE.execute(f"select {sql} from grid")]


numbers = st.recursive(
    st.sampled_from(["a", "b", "(-a)", "0", "3", "2.5"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "* 1.0 /"]), inner),
    max_leaves=3,
)
atoms = st.builds(
    "{} {} {}".format, st.sampled_from("ab"), st.sampled_from(["==", "!=", "<", "<=", ">", ">="]), numbers
) | st.sampled_from(
    [
        *("flag", "flag == true", "flag != false", "a is none", "lang is not none", "lang == 'en'"),
        *("lang != 'en'", "lang < 'e'", "lang in ('en', 'fr')", "a not in (3, 4)", "3 in (a, b)"),
    ]
)
conditions = st.recursive(
    atoms,
    lambda inner: (
        st.builds("not {}".format, inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=400)
@given(conditions)
def test_the_logic_is_sqls(source):
    condition = Condition(source)
    answers = [condition.matches([record[name] for name in condition.fields]) for record in GRID]
    assert answers == sql_answers(source)


@pytest.mark.parametrize("write", INPUTS)
@pytest.mark.parametrize(
    "where",
    [
        "a >= 3 and lang == 'en'",
        "a != 3 or not b > 3",
        "a > b and lang != 'en'",
        "not flag or a + b == 12",
        "flag == true and a in (0, 10) or lang is none",
    ],
)
def test_every_input_gives_the_same_records(write, where, tmp_path, out):
    corpus, answers = tokenize(write(GRID, tmp_path), out, where=where), sql_answers(where)
    texts = [record["text"] if answer else "" for record, answer in zip(GRID, answers, strict=True)]
    assert documents(corpus) == ids_of(texts)
    assert corpus.summary["dropped"] == {"where": answers.count(False), "where_null": answers.count(None)}
    assert (corpus.summary["num_empty"], corpus.summary["num_bytes"]) == (0, len("".join(texts)))
    assert corpus.summary["warnings"] == []


PAGES = [
    {"text": "One", "url": "https://a", "meta": {"lang": "en", "n": 1}, "tags": ["x", "y"], "a b": 1},
    {"text": "Two words", "url": "ftp://b", "meta": {"lang": "de", "n": 2}, "tags": [], "a b": 2},
    {"text": "Three", "url": None, "meta": None, "tags": None, "a b": None},
]
MATCHES = {
    "meta.lang == 'en'": [0],
    "meta['lang'] != 'en'": [1],
    "meta.get('n') > 1": [1],
    "record['a b'] == 2": [1],
    "record.get('nowhere', 5) == 5 and record.get('url') is none": [2],
    "url.startswith('https')": [0],
    "not url.upper().startswith(('HTTP', 'X'))": [1],
    "text.split()|length > 1": [1],
    "url|length < 8": [1],
    "url[:3] == 'ftp'": [1],
    "'x' in tags": [0],
    "'x' not in tags": [1],
    "'wo' in text|lower": [1],
    "tags[1] == 'y'": [0],
    "tags|select('eq', 'x')": [0],
    "meta.n|default(0) < 2": [0, 2],
    "meta.n is odd": [0],
    "meta.n is not odd": [1],
    "meta.n is ge 2": [1],
    "1 < meta.n <= 2": [1],
    "url is defined": [0, 1],
    "(text if url is none else url) == 'Three'": [2],
    "meta.lang ~ meta.n == 'de2'": [1],
}


@pytest.mark.parametrize("write", NESTED[:3])
def test_paths_filters_and_methods(write, tmp_path):
    inputs = write(PAGES, tmp_path)
    found = {w: kept_positions(tokenize(inputs, tmp_path / "out", where=w, overwrite=True)) for w in MATCHES}
    assert found == MATCHES


def test_only_the_named_fields_are_read():
    condition = Condition("meta.lang == 'en' and url.startswith(prefix) and record['a b'][0].c or namespace")
    assert set(condition.fields) == {"meta.lang", "url", "prefix", "a b", "namespace"}


@pytest.mark.parametrize(
    ("column", "where"),
    [
        (pa.array([0.9, 0.5, float("nan")], pa.float32()), "x >= 0.9"),
        (pa.array([0.1, 0.5, float("nan")], pa.float32()), "x == 0.1"),
        (pa.array([0.9, 0.5, float("nan")]), "x != 0.5"),
        (pa.array([Decimal("0.90"), Decimal("0.89"), None]), "x >= 0.9"),
        (
            pa.array([[{"p": 0.9}], [{"p": 0.5}], None], pa.list_(pa.struct({"p": pa.float32()}))),
            "x[0].p == 0.9",
        ),
        (pa.array([[("k", 1)], [("k", 2)], None], pa.map_(pa.string(), pa.int8())), "x.get('k') == 1"),
        (pa.array([date(2024, 3, 1), date(2023, 3, 1), None]), "x >= '2024-01-01'"),
        (
            pa.array([datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (9, 1)] + [None]),
            "x > '2024-01-01 02:00'",
        ),
        (pa.array([b"en", b"de", None]), "x == 'en'"),
        (pa.array(["en", "de", None]).dictionary_encode(), "x == 'en'"),
        (pa.array([str(2**60 + 1), str(2**60), " "]), f"x > {2**60}"),
    ],
)
def test_a_typed_column_matches_as_its_json_would(column, where, tmp_path, out):
    pq.write_table(pa.table({"text": ["a", "b", "c"], "x": column}), tmp_path / "a.parquet")
    corpus = tokenize(tmp_path / "a.parquet", out, where=where)
    assert (kept_positions(corpus), corpus.summary["dropped"]) == ([0], {"where": 1, "where_null": 1})


def test_an_empty_cell_is_both_null_and_empty(tmp_path, out):
    inputs = as_csv([{"text": "a", "x": "1"}, {"text": "b", "x": ""}], tmp_path)
    for where in "x == ''", "x is none", "x|default(7) > 5", "x|trim is none":
        assert kept_positions(tokenize(inputs, out, where=where, overwrite=True)) == [1], where


def test_a_date_in_another_spelling_is_not_compared_as_text(tmp_path, out):
    days = "2025-01-02T03:04:05Z", "2024-12-31 23:00+02:00", "20250102", "12/31/2025"
    inputs = as_csv([{"text": "a", "day": day} for day in days], tmp_path)
    corpus = tokenize(inputs, out, where="day > '2024-12-31 22:00'", on_error="skip")
    assert (kept_positions(corpus), corpus.summary["dropped"]) == ([0, 2], {"where": 1})
    assert "'12/31/2025' is not a date" in corpus.summary["skipped"][0]["cause"]


def test_partitions_supply_fields(tmp_path, out):
    for year, is_clean in (2023, "true"), (2024, "false"), (2025, "true"):
        write_jsonl(tmp_path / "in" / f"year={year}" / f"clean={is_clean}" / "a.jsonl", ["text"])
    assert kept_positions(tokenize(tmp_path / "in", out, where="year > 2023 and clean")) == [2]


@pytest.mark.parametrize("where", ["score > 3", "score|int > 3", "score * 2 > 6"])
def test_a_text_that_is_no_number_makes_a_bad_record(where, tmp_path, out):
    inputs = as_csv([{"text": "a", "score": score} for score in ("4", "high", "2")], tmp_path)
    with pytest.raises(RayprepError, match=r"a.csv line 3: `where` fails .* 'high' is not a number\nFix"):
        count(inputs, where=where)
    corpus = tokenize(inputs, out, where=where, on_error="skip")
    assert documents(corpus) == ids_of(["a", "", ""])
    assert (corpus.summary["num_skipped"], corpus.summary["dropped"]) == (1, {"where": 1})


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("url.startwith('x')", "has no method startwith()"),
        ("tags == 'x'", "the text 'x' cannot be compared with ['x', 'y']"),
        ("tags.append('z')", "'append' is not allowed"),
        ("(url|lower).__class__", "'__class__' is not allowed"),
    ],
)
def test_a_condition_that_cannot_be_answered_is_never_just_false(where, message, tmp_path):
    with pytest.raises(RayprepError, match=re.escape(message)):
        count(as_jsonl(PAGES, tmp_path), where=where)


SLIPS = {
    "lang = 'en'": "unexpected '='; a condition is written like `lang == 'en' and",
    "lang == none": "`x is none`",
    "lang != null": "`x is none`",
    "lang is null": "there is no test 'null' (there are: boolean, ",
    "lang in ['en', None]": "`x is none`",
    "lang == 'en' or 'de'": "x in ['a', 'b']",
    "len(text) > 5": "there is no function len()",
    "text|lenght > 5": "last, length, list",
    "text|random": "there is no filter 'random'",
    "word count > 5": "record['a b']",
    "record[lang]": "needs a field's name in quotes",
    "day > '2024-31-12'": "is not a date",
    "1 > 0": "names no field",
    "a >": "`where` is not valid",
    "": "`where` is empty",
}


@pytest.mark.parametrize("where", SLIPS)
def test_a_slip_is_explained_before_the_input_is_looked_at(where):
    with pytest.raises(RayprepError, match=re.escape(SLIPS[where])):
        count("no such folder", where=where)


@pytest.mark.parametrize(
    "condition",
    [
        "url|lower != 'x.edu'",
        "not url.endswith('.edu')",
        "url|trim is not none",
        "score is number",
        "url|length < 9",
    ],
)
def test_an_empty_cell_stays_null_in_a_filter_or_a_method(tmp_path, out, condition):
    (tmp_path / "a.csv").write_text("text,url,score\nfirst,,\nsecond,y.com,3\n")
    assert documents(tokenize(tmp_path / "a.csv", out, where=condition)) == ids_of(["", "second"])


def test_get_gives_its_default_for_a_null_in_a_struct(tmp_path, out):
    pq.write_table(pa.table({"text": ["a", "b"], "m": [{}, {"k": 5}]}), tmp_path / "a.parquet")
    assert documents(tokenize(tmp_path / "a.parquet", out, where="m.get('k', 0) < 1")) == ids_of(["a", ""])
