"""Tables: folders whose own metadata says which of their files are current.

Writers of such folders leave old or unfinished files in place, and reading those would repeat or revive
records. To support another kind, write a function that recognizes its folder and add it to `RECOGNIZERS`.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from rayprep.errors import RayprepError
from rayprep.sources.folders import Folder
from rayprep.sources.listing import Found
from rayprep.sources.tables import delta, huggingface, lakes, mosaic, spark
from rayprep.sources.tables.table import Table
from rayprep.terminal import plural, printable, some

# The first to recognize a folder decides, since a Delta table may carry Iceberg's metadata too.
RECOGNIZERS = (
    delta.delta,
    lakes.iceberg,
    lakes.hudi,
    lakes.lance,
    spark.streaming_sink,
    spark.databricks_commits,
    spark.parquet_summary,
    huggingface.saved_dataset,
    huggingface.hub_cache,
    mosaic.streaming_index,
)
_INSIDE_A_TABLE = re.compile(r".+=.*|data|snapshots")


class Selection(NamedTuple):
    stale: set[Found]
    warnings: list[str]


def check_tables(files: list[Found]) -> Selection:
    """Find the files that their tables no longer hold, and refuse a table that cannot be read as files."""
    table_in = functools.cache(_recognize)
    members: dict[Folder, dict[str, Found]] = defaultdict(dict)
    for found in files:
        for folder in filter(table_in, _enclosing(found)):
            members[folder][found.location.uri.removeprefix(f"{folder.location}/")] = found
    stale, warnings = set(), []
    for folder, by_path in members.items():
        table = table_in(folder)
        assert table
        selection = _select(folder, table, by_path)
        stale |= selection.stale
        warnings += selection.warnings
    return Selection(stale, list(dict.fromkeys(warnings)))


def _enclosing(found: Found) -> Iterator[Folder]:
    """Yield the folders above a file, up to its input argument and on through a table's own subfolders."""
    if found.is_named and not found.location.is_local:
        return  # The user chose this very object, and listing its folder could take long.
    folder, depth = found.folder, found.relative.count("/")
    while folder.is_listable:
        yield folder
        name, parent = folder.location.name, folder.parent
        if parent is None or (depth <= 0 and not _INSIDE_A_TABLE.fullmatch(name)):
            return
        folder, depth = parent, depth - 1


def _recognize(folder: Folder) -> Table | None:
    try:
        return next(filter(None, (recognize(folder) for recognize in RECOGNIZERS)), None)
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, pa.ArrowException) as error:
        reason = printable(repr(error), keep="")
        return Table("a table", problem=f"its metadata is damaged ({reason}). Copy the whole table again")


def _select(folder: Folder, table: Table, files: dict[str, Found]) -> Selection:
    warnings = [table.warning] if table.warning else []
    if table.problem:
        covered = [found for path, found in files.items() if table.covers(path)]
        if not all(found.is_named for found in covered):
            raise RayprepError(f"{folder.location} is {table.kind}, and {table.problem}")
        if covered:
            warnings.append(
                f"Files of {table.kind} were named and are read as they are, although {table.problem}."
            )
        return Selection(set(), warnings)

    stale = [path for path in files if table.is_stale(path)]
    # A shell's glob names a folder's current files together with the stale ones. Any other list of names is
    # the user's own choice, such as an earlier version of the table.
    subfolders = {path.rpartition("/")[0] for path in files}
    beside = {path for path in table.current if path.rpartition("/")[0] in subfolders}
    is_glob = bool(beside) and beside <= files.keys()
    chosen = {path for path in stale if files[path].is_named and not is_glob}
    ignored = [path for path in stale if path not in chosen]
    missing = sorted(path for path in table.current - files.keys() if not _exists(folder, path))
    for paths, sentence in (
        (sorted(chosen), "were named and are read, although its metadata does not list them as current"),
        (
            [path for path in ignored if not _is_metadata(path)],
            "are ignored, because its metadata does not list them as current",
        ),
        (missing, "are listed in its metadata but missing, so their records are left out"),
    ):
        if paths:
            names = printable(some(paths, 3), keep="")
            warnings.append(f"Files of {table.kind} {sentence} ({plural(len(paths), 'file')}: {names}).")
    return Selection({files[path] for path in ignored}, warnings)


def _is_metadata(path: str) -> bool:
    return path.endswith(("index.json", ".metadata.json"))


def _exists(folder: Folder, path: str) -> bool:
    """Look only in folders that were listed anyway. The user did not ask for the files in any other."""
    name, _, rest = path.partition("/")
    if not folder.is_listed:
        return True
    return name in folder.children and (not rest or _exists(folder / name, rest))
