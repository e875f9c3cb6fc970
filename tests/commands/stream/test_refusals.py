"""What a stream or a function's records are refused for, at the start or at the end."""

import pytest

import rayprep
from rayprep import RayprepError
from tests.tiny import TINY, count

TAGGED = {"a": lambda: [{"text": "Some text.", "tags": [{"name": "x"}]}] * 3}


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.ray)])
def test_a_path_that_never_had_a_value_fails_at_the_end(workers, request):
    if workers:
        request.getfixturevalue("shared_ray")
    options = {"tokenizer": TINY, "seq_len": 4, "batch_size": 1, "workers": workers}
    with pytest.raises(RayprepError, match=r'"tags\[0\].nmae", and no record has a value'):
        list(rayprep.stream(TAGGED, where="tags[0].nmae or text", **options))


@pytest.mark.parametrize("sizes", [{"seq_len": 2 * 10**9}, {"batch_size": 10**9}, {"world_size": 10**9}])
def test_sizes_have_limits(sizes):
    with pytest.raises(RayprepError, match="at most"):
        rayprep.stream(TAGGED, tokenizer=TINY, workers=0, **{"seq_len": 8, "batch_size": 1} | sizes)


def test_a_functions_record_has_a_largest_size_and_depth():
    with pytest.raises(RayprepError, match='shard "a" record 2: a record is larger than 1 MB'):
        count({"a": lambda: ["a", "b" * (2 << 20)]}, max_record_mb=1)
    endless = []
    endless.append(endless)
    with pytest.raises(RayprepError, match="record 1: a value is nested more than 48 deep"):
        count({"a": lambda: [{"text": endless}]})
