import json

import pytest

from rayprep.errors import RayprepError
from rayprep.sources.formats import json_scanner
from tests.sources.reading import TEXTS, chunks, column, shards, with_causes, write

RECORDS = [{"n": float("-inf"), "text": text, "m": [1.5e10, {"]": True}]} for text in TEXTS]


@pytest.mark.parametrize("window", [1, 7, 1000])
@pytest.mark.parametrize(
    "data",
    [
        json.dumps(RECORDS),
        "\ufeff\n" + json.dumps(RECORDS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
    ids=["compact", "saved on windows", "as jq writes"],
)
def test_records_do_not_depend_on_the_window(tmp_path, monkeypatch, data, window):
    monkeypatch.setattr(json_scanner, "INFLATE_BYTES", window)
    assert column(write(tmp_path / "a.json", data)) == TEXTS


def test_places_are_records_in_an_array_and_lines_otherwise(tmp_path):
    write(tmp_path / "a.json", "[]")
    write(tmp_path / "b.json", "{}")
    assert [shard.unit for shard in shards(tmp_path)] == ["record", "line"]


@pytest.mark.parametrize("opening", ["// exported today\n", "```json\n\n"])
def test_an_array_below_other_text_is_not_taken_for_lines(tmp_path, opening):
    with pytest.raises(RayprepError, match="broken JSON on line 1:"):
        column(write(tmp_path / "a.json", opening + json.dumps(RECORDS, indent=2)))


def test_an_empty_array_has_no_records(tmp_path):
    assert column(write(tmp_path / "a.json", "[ ]\n")) == []


def test_bad_records_keep_their_places(tmp_path):
    data = b'[{"text": "a"}, 12, {"text": "\\ud800"}, {"text": "\xff"}, {}, {"text": "b"}]'
    texts, causes = with_causes(write(tmp_path / "a.json", data))
    assert texts == ["a", None, None, None, None, "b"]
    for record, cause in {2: "a number", 3: "surrogate", 4: "invalid UTF-8", 5: "no field"}.items():
        assert cause in causes[record]


def test_an_array_cut_anywhere_is_refused(tmp_path):
    data = json.dumps(RECORDS[:2])
    for size in range(1, len(data)):
        with pytest.raises(RayprepError, match=r"a\.json: (the file is cut short|broken JSON)"):
            chunks(write(tmp_path / "a.json", data[:size]))


def test_broken_json_is_refused_with_its_line(tmp_path):
    data = "[\n" + '{"text": "a"},\n' * 20_000 + "{text: 1},\n" + '{"text": "a"}]'
    with pytest.raises(RayprepError, match="broken JSON on line 20002"):
        chunks(write(tmp_path / "a.json", data))


@pytest.mark.parametrize("window", [1, 1000])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_the_named_list_is_streamed_past_other_large_values(tmp_path, monkeypatch, name, indent, window):
    monkeypatch.setattr(json_scanner, "INFLATE_BYTES", window)
    document = {"test": RECORDS, "a": {"n": 1, "data": RECORDS, "z": {}}, "data": None}
    path = write(tmp_path / name, json.dumps(document, indent=indent))
    assert column(path, records_field="a.data", max_record_bytes=300) == TEXTS
    (shard,) = shards(path, records_field="a.data")
    assert (shard.unit, shard.split(10)) == ("record", [shard])


def test_a_list_in_each_line_and_in_each_element(tmp_path):
    path = write(tmp_path / "a.json", '{"data": [{"p": ["a"]}, {"p": ["b", "c"]}]}\n{"data": {"p": ["d"]}}\n')
    assert column(path, records_field="data.p") == list("abcd")


@pytest.mark.parametrize("indent", [None, 2])
def test_the_list_is_suggested(tmp_path, indent):
    path = write(tmp_path / "a.json", json.dumps({"version": "1", "a": {"list": RECORDS}}, indent=indent))
    assert with_causes(path)[1][1].endswith('try `records_field="a.list"`')
    with pytest.raises(RayprepError, match="`records_field`"):
        chunks(path, max_record_bytes=300)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{"rows": []}', r'no field "data" \(found: rows\)'),
        ('{"data": "a"}', "not one"),
        ("7", "no field"),
        ("// a\n{}", "broken JSON"),
    ],
)
def test_a_wrong_list_is_refused(tmp_path, data, message):
    with pytest.raises(RayprepError, match=message):
        chunks(write(tmp_path / "a.json", data), records_field="data")


def test_a_named_list_cut_anywhere_is_refused(tmp_path):
    data = json.dumps({"a": [1, {}], "data": RECORDS[:1], "z": "z"})
    for size in range(1, len(data)):
        with pytest.raises(RayprepError, match=r"cut short|broken JSON"):
            chunks(write(tmp_path / "a.json", data[:size]), records_field="data")


@pytest.mark.parametrize(
    "data", [json.dumps(TEXTS), "\n".join(map(json.dumps, TEXTS))], ids=["array", "lines"]
)
def test_bare_strings_are_texts(tmp_path, data):
    (shard,) = shards(write(tmp_path / "a.json", data))
    assert column(tmp_path) == column(tmp_path, "body") == TEXTS
    assert shard.split(10) == [shard]


@pytest.mark.parametrize("data", ['["a", {"text": "b"}, "c"]', '"a"\n{"text": "b"}\n"c"\n'])
def test_a_string_among_objects_is_a_bad_record(tmp_path, data):
    assert with_causes(write(tmp_path / "a.json", data))[0] == [None, "b", None]
