"""`spy.py LOG STEPS RECIPE ARG...` runs a recipe, logs the rows its model sees, and exits after STEPS."""

import os
import runpy
import sys
from itertools import count

import torch

CRASHED = 17


def log_rows(module, inputs):
    if isinstance(module, torch.nn.Embedding) and module.training:
        if next(steps) == int(last_step):
            os._exit(CRASHED)
        with open(log, "a") as file:
            print(*inputs[0][:, 0].tolist(), file=file, flush=True)


if __name__ == "__main__":
    _, log, last_step, *sys.argv = sys.argv
    steps = count()
    torch.nn.modules.module.register_module_forward_pre_hook(log_rows)
    runpy.run_path(sys.argv[0], run_name="__main__")
