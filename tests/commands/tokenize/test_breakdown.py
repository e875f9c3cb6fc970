"""`count(by=...)` gives the documents and tokens for each value of a field."""

import pytest

from rayprep import RayprepError
from rayprep.work import breakdown
from tests.records.filtering import INPUTS, as_jsonl
from tests.sizes import cut_up
from tests.texts import real_texts, write_jsonl
from tests.tiny import count, ids_of

RECORDS = [
    {"text": text[:200], "lang": ["en", "de", None][number % 3], "id": number}
    for number, text in enumerate(real_texts()[:30])
]


def expected():
    values = []
    for lang in "en", "de", None:
        texts = [record["text"] for record in RECORDS if record["lang"] == lang and record["id"] >= 4]
        num_tokens = sum(map(len, ids_of(texts)))
        values.append(
            {"value": lang, "num_documents": 10, "num_tokenized": len(texts), "num_tokens": num_tokens}
        )
    return {"field": "lang", "values": sorted(values, key=lambda row: -row["num_tokens"])}


@pytest.mark.parametrize("write", INPUTS)
def test_every_input_gives_the_same_rows(write, tmp_path, monkeypatch):
    inputs = write(RECORDS, tmp_path)
    assert count(inputs, by="lang", where="id >= 4").summary["by"] == expected()
    cut_up(monkeypatch, part_bytes=500, chunk_bytes=300)
    assert count(inputs, by="lang", where="id >= 4").summary["by"] == expected()


def test_there_is_none_without_a_field(shards):
    assert count(shards).summary["by"] is None


def test_values_are_told_apart_as_json_does(tmp_path):
    values = [1, 1.0, True, "1", [1], {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    inputs = as_jsonl([{"text": "a", "meta": {"x": value}} for value in values], tmp_path)
    rows = count(inputs, by="meta.x").summary["by"]["values"]
    found = [(repr(row["value"]), row["num_documents"]) for row in rows]
    assert found == [("1", 2), ("{'a': 1, 'b': 2}", 2), ("'1'", 1), ("[1]", 1), ("True", 1)]


def test_a_partition_or_a_transform_may_supply_the_field(tmp_path):
    def values(**options):
        return [row["value"] for row in count(tmp_path, **options).summary["by"]["values"]]

    write_jsonl(tmp_path / "lang=de" / "a.jsonl", ["a"])
    write_jsonl(tmp_path / "lang=en" / "a.jsonl", ["a b c"])
    assert values(by="lang") == ["en", "de"]
    assert values(by="size", transform=lambda record: record | {"size": len(record["text"])}) == [5, 1]


def test_an_unfit_field_is_refused(tmp_path, monkeypatch):
    inputs = as_jsonl(RECORDS, tmp_path)
    monkeypatch.setattr(breakdown, "MAX_VALUES", 20)
    monkeypatch.setattr(breakdown, "MAX_VALUE_BYTES", 50)
    cut_up(monkeypatch, part_bytes=500)
    for by, message in {
        "id": "has more",
        "text": "has longer",
        "lnag": 'no field "lnag"',
        "": "is empty",
    }.items():
        with pytest.raises(RayprepError, match=message):
            count(inputs, by=by)
