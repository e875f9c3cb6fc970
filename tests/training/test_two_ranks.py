"""On two real ranks, each row comes once, or every rank gets an error."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.corpora import write_corpus
from tests.training.launching import launcher_variables

pytestmark = pytest.mark.server
ROWS = list(range(1, 17))


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    write_corpus(folder / "tokens", [[[row] * 2 for row in ROWS]])
    command, root = [sys.executable, "-m", "tests.training.two_ranks"], str(Path(__file__).parents[2])
    ranks = [
        subprocess.Popen(command, cwd=folder, env=it | {"PYTHONPATH": root}) for it in launcher_variables(2)
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("use", ["srun", "prepared rows", "mixture", "dp", "fsdp"])
def test_each_row_comes_once(found, use):
    assert sorted(found[0][use] + found[1][use]) == ROWS


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        ("unaware", "Make it after init_process_group"),
        ("dispatch True", "Give them the PackedDataset"),
        ("dispatch False", "Give them the PackedDataset"),
        ("tp", 'a device mesh has the dimension "tp"'),
        ("spawned", "a device mesh does not name its dimensions"),
        ("unnamed", "a device mesh does not name its dimensions"),
    ],
)
def test_every_rank_refuses(found, use, cause):
    assert all(cause in rank[use] for rank in found)
