"""The folders in which Hugging Face's libraries, MosaicML Streaming and LitData save a dataset."""

import json
import re
from contextlib import suppress
from typing import Any

from rayprep.sources.folders import Folder
from rayprep.sources.tables.table import Table

SAVED = "a dataset written by save_to_disk"
SAVE_AGAIN = "Load it with datasets.load_from_disk(), and save it to an empty folder"

# MosaicML Streaming and LitData sort their keys. Any other index.json may be data, and may be large.
_STREAMING_INDEX = re.compile(
    rb'\s*\{\s*"(shards"\s*:\s*\[\s*\{\s*"column_|chunks"\s*:\s*\[\s*\{\s*"chunk_bytes)'
)
_is_streaming_file = re.compile(r"(^|/)(index\.json|shard\.\d+\..*)$").search


def saved_dataset(folder: Folder) -> Table | None:
    """Saving into a used folder leaves the older shards and splits in place."""
    state, splits = _json(folder, "state.json"), saved_splits(folder)
    if "_data_files" not in state:
        if not splits:
            return None
        old = [name for name in folder.children if name not in splits and _is_saved(folder, name)]
        states = {f"{name}/state.json" for name in splits}
        return Table(SAVED, states, covers=lambda path: path.partition("/")[0] in old)
    if splits:
        both = "a Dataset and a DatasetDict were both saved here. Delete the older one's files"
        return Table(SAVED, covers=lambda path: path.endswith(".arrow"), doubt=both)
    names = [file["filename"] for file in state["_data_files"]]
    return Table(
        SAVED,
        set(names),
        covers=re.compile(r"[^/]*\.arrow").fullmatch,
        problem=f"an index selects its rows. {SAVE_AGAIN}" if state.get("_indices_data_files") else None,
        warning=None
        if names == sorted(set(names))
        else f"The files of {SAVED} are read in the order of their names, but its state.json lists them in "
        f"another order. {SAVE_AGAIN}.",
    )


def saved_splits(folder: Folder) -> list[str]:
    """Name the splits of the `DatasetDict` that was saved here, if one was."""
    splits = _json(folder, "dataset_dict.json").get("splits")
    return list(map(str, splits)) if isinstance(splits, list) else []


def hub_cache(folder: Folder) -> Table | None:
    """The cache holds a snapshot of every commit that was ever downloaded."""
    if not (folder.location.name.startswith("datasets--") and folder.has_folder("snapshots")):
        return None
    kind, snapshots = "the hub's download cache", list((folder / "snapshots").children)
    if len(snapshots) < 2:
        return None
    refs = folder / "refs"
    main = refs.read("main").decode().strip() if folder.has_folder("refs") and refs.has_file("main") else None
    if main not in snapshots:
        return Table(kind, doubt="it holds several commits. Give one folder in snapshots/ as the input")
    return Table(kind, covers=lambda path: not path.startswith(f"snapshots/{main}/"))


def _is_saved(folder: Folder, name: str) -> bool:
    return folder.has_folder(name) and (folder / name).has_file("state.json")


def _json(folder: Folder, name: str) -> dict[str, Any]:
    """Return the file's object, or an empty one. Other programs use these file names too."""
    with suppress(ValueError):
        if folder.has_file(name) and isinstance(value := json.loads(folder.read(name)), dict):
            return value
    return {}


def streaming_index(folder: Folder) -> Table | None:
    if not (folder.has_file("index.json") and _STREAMING_INDEX.match(folder.read("index.json", 256))):
        return None
    kind = "a MosaicML Streaming or LitData dataset"
    shards = json.loads(folder.read("index.json")).get("shards")
    if not shards or any(shard["format"] == "mds" for shard in shards):
        problem = "rayprep cannot read its binary shards. In Python, give a function that yields its records"
        return Table(kind, covers=_is_streaming_file, problem=problem)
    # Reading a compressed shard leaves a decompressed copy beside it, and may delete the compressed one.
    current = set()
    for shard in shards:
        *subfolders, name = shard["raw_data"]["basename"].split("/")
        parent = folder / "/".join(subfolders) if subfolders else folder
        is_raw = not shard["zip_data"] or parent.has_file(name)
        current.add(shard["raw_data" if is_raw else "zip_data"]["basename"])
    return Table(kind, current, _is_streaming_file)
