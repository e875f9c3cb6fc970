"""JSON Lines that are parsed a buffer at a time give what Python's json gives for each line."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.reading import chunks, with_causes, write

NUMBERS = st.one_of(
    st.integers(0, 9), st.integers(0, 200_000), st.sampled_from([9_999_999, 10**7, 10**20, -1])
)
IDS = st.one_of(st.lists(NUMBERS, max_size=5), st.lists(st.integers(0, 9_999_999)))
ODD = st.sampled_from([None, 12, "[1]", [1.5], [True], [[1], [2]], [[]], [1, None], {"a": [1]}])


@given(
    values=st.one_of(st.lists(IDS, min_size=1), st.lists(st.one_of(IDS, IDS, ODD), min_size=1)),
    separator=st.sampled_from([",", ", ", " ,\t"]),
    chunk_bytes=st.sampled_from([1, 40, 10_000]),
)
def test_lists_of_ids_are_read_as_they_are(tmp_path, values, separator, chunk_bytes):
    lines = [json.dumps({"ids": value}, separators=(separator, ":")) for value in values]
    options = {"fields": ("ids",), "optional_fields": ("mask",), "integer_lists": ("ids", "mask")}
    read = chunks(write(tmp_path / "a.jsonl", "\n".join(lines)), chunk_bytes=chunk_bytes, **options)
    assert json.dumps([value for chunk in read for value in chunk.values("ids")]) == json.dumps(values)
    assert [value for chunk in read for value in chunk.values("mask")] == [None] * len(values)


def test_lists_of_ids_become_no_python_integers(tmp_path):
    file = write(tmp_path / "a.jsonl", '{"ids": [ 1,22 , 3333333 ]}\n{"ids": []}\n')
    (chunk,) = chunks(file, fields=("ids",), integer_lists=("ids",))
    assert chunk.columns["ids"].to_pylist() == [[1, 22, 3333333], []]


def test_a_number_and_a_list_beside_it_do_not_pass_for_two_lists(tmp_path):
    file = write(tmp_path / "a.jsonl", '{"ids": 7}\n{"ids": [[1], [2]]}\n')
    (chunk,) = chunks(file, fields=("ids",), integer_lists=("ids",))
    assert chunk.values("ids") == [7, [[1], [2]]]


@pytest.mark.parametrize("chunk_bytes", [1, 20, 1000])
def test_faults_that_keep_the_number_of_records_are_found(tmp_path, chunk_bytes):
    lines = ['{"text": "a"}', '{"text": "b"}{"text": "c"}', "", '{"text":', '"d"}', '{"text": "e"}']
    texts, causes = with_causes(write(tmp_path / "a.jsonl", "\n".join(lines)), chunk_bytes=chunk_bytes)
    assert (texts, list(causes)) == (["a", None, None, None, "e"], [2, 4, 5])
