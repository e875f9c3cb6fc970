import numpy as np
import pytest
from datasets import Dataset
from trl.data_utils import pack_dataset

from rayprep.packing.plan import best_fit


@pytest.mark.parametrize("typical", [5, 40, 100])
def test_it_needs_as_many_rows_as_trl(typical):
    lengths = np.array([1 + (n * n * 7919 + n) % 10_007 % (2 * typical) for n in range(3000)]).clip(max=128)
    dataset = Dataset.from_dict({"input_ids": [[0] * length for length in lengths]})
    expected = pack_dataset(dataset, 128, "bfd", {"batch_size": None})

    filled = np.bincount(best_fit(lengths, 128), lengths)

    assert sorted(filled) == sorted(map(len, expected["input_ids"]))


def test_it_packs_rows_whose_length_needs_more_than_sixteen_bits():
    assert best_fit(np.array([30_000, 100_000, 70_000, 1, 31_072]), 131_072).tolist() == [0, 1, 0, 0, 1]
