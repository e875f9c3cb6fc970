"""What the first release stored in `version1/`. Never write it again."""

import json
from pathlib import Path

STORED = Path(__file__).parent / "version1"
DERIVED = STORED / "derived"


def records(pattern):
    files = sorted(STORED.glob(pattern))
    return [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]
