"""This test runs the model-parallel snippets of docs/training.md on real gloo ranks, over 127.0.0.1."""

import json
import os
import socket
import subprocess
import sys
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest

from tests.corpora import write_corpus

pytestmark = pytest.mark.server


def test_each_copy_of_the_model_gets_its_own_rows_and_each_label_is_trained_once(tmp_path):
    # There are 17 rows of 8 tokens. Each holds documents of 3 and 5 tokens, so the cut falls inside one.
    edges = sorted([*range(1, 138, 8), *range(4, 137, 8)])
    documents = [list(range(*pair)) for pair in pairwise(edges)]
    write_corpus(tmp_path / "tokens", [documents])
    variables = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    script = Path(__file__).with_name("mesh_ranks.py")

    subprocess.run([sys.executable, script], cwd=tmp_path, env=variables, check=True, timeout=300)

    ranks = [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(16)]
    fields = np.array(
        [[seen[name] for name in ("input_ids", "position_ids", "shift_labels")] for seen in ranks]
    )
    by_place = fields.reshape(2, 2, 2, 2, 3, -1)  # The axes are pp, dp, cp, tp, the field and the token.
    expected = [
        (token, position, label)
        for document in documents
        for position, (token, label) in enumerate(pairwise([*document, -100]))
    ]
    for stage, tensor_rank in product(range(2), repeat=2):
        np.testing.assert_array_equal(by_place[stage, :, :, tensor_rank], by_place[0, :, :, 0])
    tokens = np.moveaxis(by_place[0, :, :, 0], 2, -1).reshape(-1, 3).tolist()
    assert sorted(tuple(token) for token in tokens if token[0]) == expected
    # The context ranks hold the halves of the same rows.
    left, right = by_place[0, :, 0, 0, 0], by_place[0, :, 1, 0, 0]
    np.testing.assert_array_equal(right, np.where(left, left + 4, 0))
    assert all('a device mesh has the dimension "' in seen["default"] for seen in ranks)
