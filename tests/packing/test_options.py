import numpy as np
import pytest

from rayprep import RayprepError
from rayprep.packing.options import PackingOptions


@pytest.mark.parametrize(
    ("options", "has_masks", "expected"),
    [
        ({}, False, ("concat", "split")),
        ({"strategy": "best-fit"}, False, ("best-fit", "split")),
        ({}, True, ("best-fit", "truncate")),
        ({"long_documents": "drop"}, True, ("best-fit", "drop")),
    ],
)
def test_defaults_follow_the_kind_of_corpus(options, has_masks, expected):
    packing = PackingOptions(seq_len=8, **options).resolved(has_masks=has_masks)
    assert (packing.strategy, packing.long_documents) == expected
    assert packing.resolved(has_masks=has_masks) == packing


@pytest.mark.parametrize(
    ("options", "has_masks", "message"),
    [
        ({"seq_len": 0}, False, "`seq_len` must be a whole number"),
        ({"seq_len": 8.0}, False, "`seq_len` must be a whole number"),
        ({"seq_len": True}, False, "`seq_len` must be a whole number"),
        ({"long_documents": "drop"}, False, "pass `strategy=.best-fit"),
        ({"strategy": "concat"}, True, "would split the conversations"),
        ({"long_documents": "split"}, True, "never split"),
    ],
)
def test_bad_packing_is_refused(options, has_masks, message):
    with pytest.raises(RayprepError, match=message):
        PackingOptions(**{"seq_len": 8} | options).resolved(has_masks=has_masks)


def test_a_numpy_integer_becomes_a_python_one():
    assert type(PackingOptions(seq_len=np.int16(8)).seq_len) is int
