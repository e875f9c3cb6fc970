"""Tables: folders whose own metadata says which of their files are current.

Writers of such folders leave old or unfinished files in place, and reading those would repeat or revive
records. To support another kind, write a function that recognizes its folder and add it to `RECOGNIZERS`.
"""

from collections.abc import Collection
from itertools import accumulate
from operator import truediv

import pyarrow as pa

from rayprep.errors import RayprepError
from rayprep.sources.folders import Folder
from rayprep.sources.listing import Found, about_files, files_below
from rayprep.sources.series import incomplete
from rayprep.sources.tables import lakes
from rayprep.sources.tables.saved import hub_cache, saved_dataset, streaming_index
from rayprep.sources.tables.table import Table
from rayprep.terminal import printable

# The first to recognize a folder decides, since a Delta table may carry Iceberg's metadata too.
RECOGNIZERS = (
    lakes.delta,
    lakes.iceberg,
    lakes.hudi,
    lakes.lance,
    lakes.streaming_sink,
    lakes.databricks_commits,
    lakes.unfinished_job,
    lakes.parquet_summary,
    saved_dataset,
    hub_cache,
    streaming_index,
)
MISSING = "are listed in its metadata but missing, so their records are left out"
NOT_LISTED = "its metadata does not list them as current"


Selection = tuple[set[Found], list[str]]
"""The stale files, and the warnings."""


def check_tables(files: list[Found], whole: Collection[Folder]) -> Selection:
    """Find the files that their tables no longer hold, and refuse a table that cannot be read as files.

    A table may lack a file only where the input is not the `whole` of that file's folder.
    """
    below = files_below(files)
    stale: set[Found] = set()
    warnings = []
    # A table that has lost all its files is among the whole folders. An outer table is judged first.
    for folder in sorted({*below, *(whole if files else ())}, key=lambda folder: folder.location.uri):
        members = below.get(folder, {})
        if (members and stale.issuperset(members.values())) or not (table := _recognize(folder)):
            continue
        ignored, notes = _select(folder, table, members)
        stale |= ignored
        warnings += notes
        missing = sorted(path for path in table.current - members.keys() if not folder.may_hold(path))
        if needed := [path for path in missing if _is_in(whole, folder, path)]:
            like = next((members[path] for path in members if path in table.current), files[0])
            raise incomplete(f"{folder.location}, {table.kind},", needed, like)
        warnings += about_files(missing, f"Files of {table.kind} {MISSING}")
    return stale, list(dict.fromkeys(warnings))


def _recognize(folder: Folder) -> Table | None:
    try:
        return next(filter(None, (recognize(folder) for recognize in RECOGNIZERS)), None)
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, pa.ArrowException) as error:
        reason = printable(repr(error), keep="")
        return Table("a table", doubt=f"its metadata is damaged ({reason}). Copy the whole table again")


def _select(folder: Folder, table: Table, files: dict[str, Found]) -> Selection:
    covered = {path: found for path, found in files.items() if table.covers(path)}
    stale = [path for path in covered if path not in table.current]
    doubt = table.doubt or (table.if_stale if stale else None)
    if covered and (table.problem or (doubt and not _are_chosen(list(covered.values())))):
        raise RayprepError(f"{folder.location} is {table.kind}, and {table.problem or doubt}")
    if covered and doubt:
        warning = f"Files of {table.kind} were named and are read as they are, although {doubt}."
        return set(), [warning]

    # A shell's glob names a folder's current files together with the stale ones. Any other list of names is
    # the user's own choice, such as an earlier version of the table.
    subfolders = {path.rpartition("/")[0] for path in files}
    beside = {path for path in table.current if path.rpartition("/")[0] in subfolders}
    is_glob = bool(beside) and beside <= files.keys()
    chosen = {path for path in stale if files[path].is_named and not is_glob}
    ignored = [path for path in stale if path not in chosen]
    old_data = [path for path in ignored if not path.endswith(("index.json", ".metadata.json"))]
    warnings = [
        *filter(None, [table.warning]),
        *about_files(sorted(chosen), f"Files of {table.kind} were named and are read, although {NOT_LISTED}"),
        *about_files(old_data, f"Files of {table.kind} are ignored, because {NOT_LISTED}"),
    ]
    return {files[path] for path in ignored}, warnings


def _are_chosen(files: list[Found]) -> bool:
    """Whether the user picked these one by one. A shell's glob names all of a kind in their folders."""
    suffix, folders = files[0].location.name.rpartition(".")[2], {found.folder for found in files}
    alike = sum(name.endswith(f".{suffix}") for folder in folders for name in folder.children)
    return all(found.is_named for found in files) and (len(files) == 1 or len(files) < alike)


def _is_in(whole: Collection[Folder], folder: Folder, path: str) -> bool:
    return any(it in whole for it in accumulate(path.split("/")[:-1], truediv, initial=folder))
