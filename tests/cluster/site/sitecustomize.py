"""Every process of a test's worker node starts with this. See `tests.cluster.nodes.Gates`."""

import os
import sys
import time

NODE, GATES = os.environ["TEST_NODE"], os.environ["TEST_GATES"]


def at_an_input(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".jsonl"):
        name = os.path.basename(arguments[0]).removesuffix(".jsonl")
        with open(f"{GATES}/reads", "a") as reads:
            reads.write(f"{name} {NODE} {os.getpid()}\n")
        while os.path.exists(f"{GATES}/{name}.closed"):
            time.sleep(0.05)


class Uninstalled:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if "." not in name and os.path.exists(f"{GATES}/{name}.uninstalled"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


sys.addaudithook(at_an_input)
sys.meta_path.insert(0, Uninstalled)
