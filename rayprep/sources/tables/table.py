"""What a table's metadata says about the files in its folder."""

from collections.abc import Callable, Set
from dataclasses import dataclass

EXPORT = "Use the table's own library to write plain Parquet files to a new folder, and give that folder"


@dataclass(frozen=True)
class Table:
    """Paths are relative to the table's folder."""

    kind: str
    """What messages call it, such as "a Delta Lake table"."""
    current: Set[str] = frozenset()
    """The data files that the metadata lists."""
    covers: Callable[[str], object] = lambda path: True
    """Whether the metadata decides about this path. A covered file that is not current is stale."""
    problem: str | None = None
    """Why the covered files cannot be read as plain files, followed by the remedy."""
    warning: str | None = None

    def is_stale(self, path: str) -> bool:
        return path not in self.current and bool(self.covers(path))
