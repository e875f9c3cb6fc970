"""This is the command line of the benchmarks that take a folder and a number of rounds."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path


def run_script(main: Callable[[Path, Path, int], None], description: str | None, folder_name: str) -> None:
    """Call `main` with the folder, a scratch folder and the number of rounds."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", metavar=folder_name, type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.folder, Path(scratch), arguments.rounds)
