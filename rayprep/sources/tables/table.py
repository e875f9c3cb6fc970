"""What a table's metadata says about the files in its folder."""

from collections.abc import Callable, Set
from dataclasses import dataclass

EXPORT = "Use the table's own library to write plain Parquet files to a new folder, and give that folder"
RENAMED = "its columns were renamed or replaced, so its files store them under other names"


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
    doubt: str | None = None
    """Why it is not known which files are current, followed by the remedy. The user may then name them."""
    if_stale: str | None = None
    """The doubt that a stale file raises, where the metadata may be older than the files."""
    warning: str | None = None
