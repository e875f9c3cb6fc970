"""The tables of data lakes: Delta Lake, Iceberg, Hudi, Lance, and the output of Spark, Databricks and Dask.

Only the libraries of Iceberg and Hudi can follow their metadata in full. Such a table is read if every data
file in it is current, and refused otherwise.
"""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any
from urllib.parse import unquote

from rayprep.sources.folders import Folder
from rayprep.sources.tables.table import EXPORT, RENAMED, Table
from rayprep.storage import WHOLE
from rayprep.terminal import shown_name, some

DELTA = "a Delta Lake table"
_DELTA_COMMIT = re.compile(r"(\d{20})\.json")
_DELTA_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|(\.[-\w]+))?\.(?:parquet|json)")
_DELTA_COLUMNS = [
    *("add.path", "add.deletionVector.cardinality", "sidecar.path"),
    *("protocol", "metaData.schemaString"),
]
DELTA_READER_VERSION = 3
# These are either checked below, or change nothing in how a file's own columns are read.
_DELTA_FEATURES = {
    *("columnMapping", "deletionVectors", "v2Checkpoint", "vacuumProtocolCheck", "timestampNtz"),
    *("typeWidening", "variantType", "variantShredding"),
}

Action = dict[str, Any]

HUDI = "a Hudi table"
ICEBERG_VERSION = 3
_ICEBERG_METADATA = re.compile(r"v?(\d+)\b.*\.metadata\.json(\.gz)?")
_HUDI_FILE = re.compile(r"(.+)_[\d-]+_(\d+)\.parquet")  # the file group, a write token, and the commit
_HUDI_COMMIT = re.compile(r"(\d+)(?:_\d+)?\.(?:delta|replace)?commit")

SPARK_STREAM = "the output of a Spark stream"
_RELATIVE_PATH = re.compile(r"(?<=/)([^/=]+=[^/]*/)*[^/]+$")  # a file's partitions and its name


def delta(folder: Folder) -> Table | None:
    """The log adds and removes data files, and a checkpoint sums up the log so far.

    The protocol is at https://github.com/delta-io/delta/blob/master/PROTOCOL.md.
    """
    if not folder.has_folder("_delta_log"):
        return None
    log = folder / "_delta_log"
    version, checkpoint = _last_checkpoint(log)
    commits = sorted(
        name for name in log.children if _DELTA_COMMIT.fullmatch(name) and int(name[:20]) > version
    )
    if any(int(name[:20]) != number for number, name in enumerate(commits, version + 1)):
        return Table(DELTA, doubt="its _delta_log lacks some commits. Copy the whole table again")
    if not checkpoint and not commits:
        return None
    files: dict[str, Action] = {}
    latest: dict[str, Action] = {"protocol": {}, "metaData": {}}
    later = log.location.each(lambda name: _json_lines(log, name), commits)
    for actions in chain([list(_checkpointed(log, checkpoint))], later):
        # A commit that deletes rows removes a file and adds it again, in either order.
        for action in actions:
            files.pop((action.get("remove") or {}).get("path", ""), None)
            latest |= {kind: action[kind] for kind in latest if action.get(kind)}
        files |= {action["add"]["path"]: action["add"] for action in actions if action.get("add")}
    if any(re.match(r"/|\w+:/", path) for path in files):
        return Table(DELTA, doubt=f"it refers to files by absolute paths, as a shallow clone does. {EXPORT}")
    problem = _delta_problem(files.values(), latest["protocol"], latest["metaData"])
    return Table(DELTA, set(map(unquote, files)), problem=problem and f"{problem}. {EXPORT}")


def _delta_problem(files: Iterable[Action], protocol: Action, metadata: Action) -> str | None:
    features = {name.removesuffix("-preview") for name in protocol.get("readerFeatures") or ()}
    if protocol.get("minReaderVersion", 1) > DELTA_READER_VERSION:
        return f"it needs version {protocol['minReaderVersion']} of a reader"
    if unknown := sorted(features - _DELTA_FEATURES):
        return f"it needs a reader that implements {shown_name(some(unknown))}"
    if any(file.get("deletionVector") for file in files):
        return "its files hold rows that deletion vectors mark as deleted"
    return RENAMED if _maps_names(json.loads(metadata.get("schemaString") or "{}")) else None


def _maps_names(schema: Any) -> bool:
    """Whether any column, at any depth, is stored under another name than its own."""
    if isinstance(schema, list):
        return any(map(_maps_names, schema))
    if not isinstance(schema, dict):
        return False
    stored = (schema.get("metadata") or {}).get("delta.columnMapping.physicalName")
    inner = [schema.get(key) for key in ("fields", "type", "elementType", "keyType", "valueType")]
    return stored not in (None, schema.get("name")) or _maps_names(inner)


def _last_checkpoint(log: Folder) -> tuple[int, list[str]]:
    """Return the version and the files of the newest complete checkpoint, or -1 and no files."""
    checkpoints = defaultdict(list)
    for match in filter(None, map(_DELTA_CHECKPOINT.fullmatch, log.children)):
        checkpoints[int(match[1]), int(match[2] or 1), match[3]].append(match[0])
    complete = [(version, names) for (version, count, _), names in checkpoints.items() if len(names) == count]
    return max(complete, default=(-1, []))


def _checkpointed(folder: Folder, checkpoint: list[str]) -> Iterator[Action]:
    from pyarrow.parquet import ParquetFile  # slow to import, and most runs never need it

    for name in checkpoint:
        if name.endswith(".json"):
            actions = _json_lines(folder, name)
        else:
            with (folder.location / name).open(WHOLE) as file:
                actions = ParquetFile(file).read(_DELTA_COLUMNS).to_pylist()
        yield from actions
        sidecars = [action["sidecar"]["path"] for action in actions if action.get("sidecar")]
        if sidecars:
            yield from _checkpointed(folder / "_sidecars", [path.rpartition("/")[2] for path in sidecars])


def _json_lines(folder: Folder, name: str) -> list[Action]:
    return [json.loads(line) for line in folder.read(name).splitlines() if line.strip()]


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
    totals = {"total-data-files": len(sizes), "total-files-size": sum(sizes.values())}
    is_whole = all(int(summary.get(name, 0)) == total for name, total in totals.items())
    doubt = None if is_whole else f"its data files are not exactly those of its current snapshot. {EXPORT}"
    problem = None
    if int(summary.get("total-delete-files", 0)):
        problem = f"its files hold rows that were deleted. {EXPORT}"
    elif _has_renamed_columns(metadata):
        problem = f"{RENAMED}. {EXPORT}"
    elif metadata.get("format-version", 1) > ICEBERG_VERSION:
        problem = f"rayprep does not know its format version. {EXPORT}"
    return Table("an Iceberg table", set(sizes), problem=problem, doubt=doubt)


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
    if any(".log." in name for name in folder.children):
        return Table(HUDI, problem=f"it holds updates that are not yet merged into its files. {EXPORT}")
    hoodie = root and root / ".hoodie"
    if hoodie and hoodie.has_folder(".schema") and (hoodie / ".schema").children:
        return Table(HUDI, problem=f"its schema can evolve, so its columns may have been renamed. {EXPORT}")
    is_whole = (
        len({file[1] for file in files}) == len(files)
        and not any(file[2] in pending for file in files)
        and not any(name.endswith(".replacecommit") for name in timeline)
    )
    doubt = f"it holds updates, replaced files or an unfinished write. {EXPORT}"
    return None if is_whole else Table(HUDI, doubt=doubt)


def lance(folder: Folder) -> Table | None:
    if folder.has_folder("_versions") and any(
        ".manifest" in name for name in (folder / "_versions").children
    ):
        return Table("a Lance dataset", problem=f"rayprep cannot read Lance files. {EXPORT}")
    return None


def _has_renamed_columns(metadata: dict[str, Any]) -> bool:
    """Iceberg finds a column by its id, so a name holds only if it has always gone with one id."""
    columns = {column for schema in metadata.get("schemas", []) for column in _iceberg_columns(schema, ())}
    return len(columns) > min(len({path for path, _ in columns}), len({id for _, id in columns}))


def _iceberg_columns(type: Any, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], int]]:
    if isinstance(type, dict):
        for field in type.get("fields", []):
            yield (path := (*above, field["name"])), field["id"]
            yield from _iceberg_columns(field["type"], path)
        for inner in "element", "key", "value":
            yield from _iceberg_columns(type.get(inner), (*above, inner))


def _hudi_timeline(hoodie: Folder) -> list[str]:
    folder = hoodie / "timeline" if hoodie.has_folder("timeline") else hoodie  # Hudi 1 moved it.
    return list(folder.children)


def streaming_sink(folder: Folder) -> Table | None:
    """Structured streaming logs the files of each finished batch. A failed batch leaves others behind."""
    if not folder.has_folder("_spark_metadata"):
        return None
    log = folder / "_spark_metadata"
    batches = {
        int(name.partition(".")[0]): name for name in log.children if re.fullmatch(r"\d+(\.compact)?", name)
    }
    if not batches:
        return None
    compacted = max((number for number, name in batches.items() if name.endswith(".compact")), default=0)
    names = [name for number, name in batches.items() if number >= compacted]
    if len(names) <= max(batches) - compacted:
        return Table(
            SPARK_STREAM, doubt="its _spark_metadata lacks some batches. Copy the whole folder again"
        )
    lines = [line for name in names for line in log.read(name).splitlines()[1:]]  # the first is a version
    # The log holds absolute paths, and the folder may have been moved since.
    paths = [_RELATIVE_PATH.search(unquote(json.loads(line)["path"])) for line in lines]
    return Table(SPARK_STREAM, {path[0] for path in paths if path})


def databricks_commits(folder: Folder) -> Table | None:
    """The id of each write is in the names of its files and of its _started_ and _committed_ markers."""
    markers = [name for name in folder.children if re.fullmatch(r"_(started|committed)_(vacuum)?\d+", name)]
    if not markers:
        return None
    commits = [json.loads(folder.read(name) or "{}") for name in markers if name.startswith("_committed_")]
    # The marker of a write may outlive all its files.
    here = [commit for commit in commits if any(map(folder.has_file, commit.get("added", [])))]
    added = {name for commit in here for name in commit["added"]}
    removed = {name for commit in commits for name in commit.get("removed", [])}
    writes = {name.rpartition("_")[2] for name in markers}

    def covers(path: str) -> bool:
        write = re.match(r"[^/]*-tid-(\d+)-[^/]*$", path)
        return path in removed or bool(write and write[1] in writes)

    return Table("the output of a Databricks job", added - removed, covers)


def unfinished_job(folder: Folder) -> Table | None:
    """A job that ends well deletes _temporary/, and writes _SUCCESS."""
    if not folder.has_folder("_temporary") or folder.has_file("_SUCCESS"):
        return None
    doubt = "it did not finish. Run it again, or delete _temporary/ to read the files that it did write"
    return Table("the output of a Spark or Hadoop job", covers=re.compile("(^|/)part-").search, doubt=doubt)


def parquet_summary(folder: Folder) -> Table | None:
    """The file _metadata is a Parquet footer that lists the row groups of every file."""
    if not (folder.has_file("_metadata") and folder.read("_metadata", 4) == b"PAR1"):
        return None
    from pyarrow.parquet import read_metadata  # slow to import, and most runs never need it

    with (folder.location / "_metadata").open() as file:
        summary = read_metadata(file)
    paths = {summary.row_group(index).column(0).file_path for index in range(summary.num_row_groups)}
    if not all(paths) or not any(path.partition("/")[0] in folder.children for path in paths):
        return None  # it holds only a schema, or describes files that have since been renamed
    return Table(
        "a Parquet dataset with a _metadata file",
        paths,
        re.compile(r"\.(parquet|pq)$").search,
        if_stale="that lists only some of its files. Delete it to read them all, or delete the old files",
    )
