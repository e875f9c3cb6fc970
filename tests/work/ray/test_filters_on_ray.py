"""The filters reach Ray's actors, also with a lambda, and work on a Ray Dataset."""

import itertools

import pytest
import ray.data

import rayprep
from rayprep import RayprepError
from tests.texts import contents, write_jsonl
from tests.tiny import TINY, count, documents, ids_of, tokenize

pytestmark = pytest.mark.usefixtures("shared_ray")

RECORDS = [{"body": f"page {number}", "meta": {"n": number}} for number in range(12)]
OPTIONS = {
    "where": "meta.n % 3 != 0",
    "transform": lambda record: None if record["body"] == "page 4" else {"body": record["body"].upper()},
    "text_template": "<{{ body }}>",
    "limit": 8,
}
IDS = ids_of([f"<PAGE {number}>" if number in (1, 2, 5, 7) else "" for number in range(8)])


def streamed(source):
    stream = rayprep.stream(
        source, tokenizer=TINY, seq_len=64, batch_size=1, strategy="best-fit", workers=1, **OPTIONS
    )
    ids = sorted(id_ for batch in stream for id_ in batch["input_ids"][0].tolist())
    assert set(itertools.chain(*IDS)) <= set(ids)
    return stream.summary["num_tokens"], stream.summary["dropped"]


EXPECTED = sum(map(len, IDS)), {"transform": 1, "where": 3}


def test_files(tmp_path):
    inputs = write_jsonl(tmp_path / "a.jsonl", RECORDS)
    assert documents(tokenize(inputs, tmp_path / "ray", workers=1, **OPTIONS)) == IDS
    tokenize(inputs, tmp_path / "serial", **OPTIONS)
    assert contents(tmp_path / "ray") == contents(tmp_path / "serial")
    assert streamed(inputs) == EXPECTED
    rows = count(inputs, by="meta.n", workers=1, **OPTIONS).summary["by"]["values"]
    assert {row["value"]: row["num_tokens"] for row in rows} == dict(enumerate(map(len, IDS)))


def test_a_dataset(tmp_path):
    dataset = ray.data.from_items(RECORDS, override_num_blocks=3)
    rows = rayprep.tokenize_dataset(dataset, tokenizer=TINY, workers=1, **OPTIONS).take_all()
    assert rows == [record | {"input_ids": ids} for record, ids in zip(RECORDS, IDS, strict=False)]
    assert documents(tokenize(dataset, tmp_path / "out", **OPTIONS)) == IDS
    assert streamed(dataset) == EXPECTED


def test_a_misspelled_field_of_a_dataset_is_refused_at_once():
    dataset, options = ray.data.from_items(RECORDS), {"text_field": "body", "where": "meta.m > 1"}
    for call in rayprep.tokenize_dataset, count:
        with pytest.raises(RayprepError, match=r'no field "meta.m" \(found: body, meta.n\)'):
            call(dataset, tokenizer=TINY, **options)
