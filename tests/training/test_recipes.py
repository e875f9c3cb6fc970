"""These tests run the scripts in jobs/ on real gloo ranks, over 127.0.0.1."""

import json
import math
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from tests.corpora import write_corpus
from tests.training import spy
from tests.training.launching import launcher_variables

pytestmark = pytest.mark.server  # The ranks are programs that meet at torch's TCP store.

JOBS = Path(__file__).parents[2] / "jobs"
ROWS = list(range(1, 10))  # With two ranks and batches of two, this is two full steps and one more row.


@pytest.fixture
def launch(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=16, **sizes)).save_pretrained(tmp_path / "model")

    def run(recipe, world_size, *options, crash_after=-1):
        """Run a recipe. Return the counts of the first ids of the rows it trained on, and its output."""
        (tmp_path / "rows.log").write_text("")
        command = [sys.executable, "-u", spy.__file__, "rows.log", str(crash_after), JOBS / recipe, "tokens"]
        command += ["--model=model", "-o", "run", "--seq-len=4", "--learning-rate=0.02", *options]
        with ExitStack() as stack:
            output, ranks = stack.enter_context((tmp_path / "output.log").open("w")), []
            for variables in launcher_variables(world_size):
                ranks.append(subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=output))
                stack.enter_context(ranks[-1])
                stack.callback(ranks[-1].kill)
            statuses = {rank.wait(300) for rank in ranks}
        assert statuses == {0} if crash_after < 0 else spy.CRASHED in statuses
        seen = Counter(map(int, (tmp_path / "rows.log").read_text().split()))
        del seen[0]
        return seen, (tmp_path / "output.log").read_text()

    return run


def assert_trained(tmp_path):
    before, after = (LlamaForCausalLM.from_pretrained(tmp_path / name) for name in ("model", "run"))
    assert all(weights.isfinite().all() for weights in after.parameters())
    assert not before.lm_head.weight.equal(after.lm_head.weight)


def test_the_trainer_sees_every_row_that_has_a_label(tmp_path, launch):
    masks = [[0, 1, 1, 1] if row > 1 else [0] * 4 for row in ROWS]
    write_corpus(tmp_path / "tokens", [[[row] * 4 for row in ROWS]], masks=[masks])

    seen, _ = launch("train_with_trainer.py", 2, "--batch-size=2")

    assert seen == dict.fromkeys(ROWS[1:], 1)
    history = json.loads((tmp_path / "run/trainer_state.json").read_text())["log_history"]
    assert [0 < entry["loss"] < math.inf for entry in history if "loss" in entry] == [True] * 2
    assert_trained(tmp_path)


def test_two_ranks_crash_and_one_finishes_with_every_row_once_an_epoch(tmp_path, launch):
    write_corpus(tmp_path / "tokens", [[[row] * 4 for row in ROWS]])
    recipe, options = "train_with_loader.py", ["--epochs=2", "--save-every=1"]

    before, early = launch(recipe, 2, "--batch-size=2", *options, crash_after=4)
    after, late = launch(recipe, 1, "--batch-size=3", *options)

    assert (before.total(), before + after) == (13, dict.fromkeys(ROWS, 2))
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", early + late)]
    assert len(losses) == 6
    assert all(0 < loss < math.inf for loss in losses)
    assert losses[-1] < losses[0]
    assert_trained(tmp_path)
