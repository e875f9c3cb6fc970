"""The tests take the snippets of docs/training.md from the page itself, so they test what users copy."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/training.md"


def snippet(containing):
    blocks = re.findall(r"^```py(?:thon)?\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    (found,) = (block for block in blocks if containing in block)
    return found


def function(name):
    namespace = {}
    exec("import torch\n" + snippet(f"def {name}("), namespace)
    return namespace[name]
