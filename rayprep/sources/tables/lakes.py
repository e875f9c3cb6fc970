"""Iceberg, Hudi and Lance, whose metadata only their own libraries can follow in full.

An Iceberg or Hudi table is read if every data file in it is current, and refused otherwise.
"""

import gzip
import json
import re

from rayprep.sources.folders import Folder
from rayprep.sources.tables.table import EXPORT, Table

_ICEBERG_METADATA = re.compile(r"v?(\d+)\b.*\.metadata\.json(\.gz)?")
_HUDI_FILE = re.compile(r"(.+)_[\d-]+_(\d+)\.parquet")  # the file group, a write token, and the commit
_HUDI_COMMIT = re.compile(r"(\d+)(?:_\d+)?\.(?:delta|replace)?commit")


def iceberg(folder: Folder) -> Table | None:
    if not (folder.has_folder("metadata") and folder.has_folder("data")):
        return None
    matches = filter(None, map(_ICEBERG_METADATA.fullmatch, (folder / "metadata").children))
    if not (versions := [(int(match[1]), match[0]) for match in matches]):
        return None
    newest = max(versions)[1]
    stored = (folder / "metadata").read(newest)
    metadata = json.loads(gzip.decompress(stored) if ".gz" in newest else stored)
    summaries = {
        snapshot["snapshot-id"]: snapshot.get("summary") for snapshot in metadata.get("snapshots", [])
    }
    summary = summaries.get(metadata.get("current-snapshot-id")) or {}
    entries = (folder.location / "data").files()
    sizes = {f"data/{entry.name}": entry.size for entry in entries if entry.name.endswith(".parquet")}
    totals = {
        "total-data-files": len(sizes),
        "total-files-size": sum(sizes.values()),
        "total-delete-files": 0,
    }
    is_whole = all(int(summary.get(name, 0)) == total for name, total in totals.items())
    problem = f"its data files are not exactly those of its current snapshot, or rows were deleted. {EXPORT}"
    return Table("an Iceberg table", set(sizes), problem=None if is_whole else problem)


def hudi(folder: Folder) -> Table | None:
    """Judge one partition. A table without partitions is its own only partition."""
    if not any(name.startswith(".hoodie_partition_metadata") for name in folder.children):
        return None
    root: Folder | None = folder
    while root and not (root.is_listable and root.has_folder(".hoodie")):
        root = root.parent
    timeline = [] if root is None else _hudi_timeline(root / ".hoodie")
    completed = {match[1] for match in map(_HUDI_COMMIT.fullmatch, timeline) if match}
    pending = {name.partition(".")[0] for name in timeline if name.endswith("inflight")} - completed
    files = list(filter(None, map(_HUDI_FILE.fullmatch, folder.children)))
    is_whole = (
        len({file[1] for file in files}) == len(files)
        and not any(file[2] in pending for file in files)
        and not any(".log." in name for name in folder.children)
        and not any(name.endswith(".replacecommit") for name in timeline)
    )
    problem = f"it holds updates, replaced files or an unfinished write. {EXPORT}"
    return None if is_whole else Table("a Hudi table", problem=problem)


def lance(folder: Folder) -> Table | None:
    if folder.has_folder("_versions") and any(
        ".manifest" in name for name in (folder / "_versions").children
    ):
        return Table("a Lance dataset", problem=f"rayprep cannot read Lance files. {EXPORT}")
    return None


def _hudi_timeline(hoodie: Folder) -> list[str]:
    return list(
        (hoodie / "timeline" if hoodie.has_folder("timeline") else hoodie).children
    )  # Hudi 1 moved it
