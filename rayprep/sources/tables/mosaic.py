"""Datasets of MosaicML Streaming and LitData, whose index.json lists their shards."""

import json
import re

from rayprep.sources.folders import Folder
from rayprep.sources.tables.table import Table

# Both write their keys in sorted order. Any other index.json may be data, and may be large.
_START = re.compile(rb'\s*\{\s*"(shards"\s*:\s*\[\s*\{\s*"column_|chunks"\s*:\s*\[\s*\{\s*"chunk_bytes)')
_COVERED = re.compile(r"(^|/)(index\.json|shard\.\d+\..*)$").search


def streaming_index(folder: Folder) -> Table | None:
    if not (folder.has_file("index.json") and _START.match(folder.read("index.json", 256))):
        return None
    kind = "a MosaicML Streaming or LitData dataset"
    shards = json.loads(folder.read("index.json")).get("shards")
    if not shards or any(shard["format"] == "mds" for shard in shards):
        problem = "rayprep cannot read its binary shards. In Python, give a function that yields its records"
        return Table(kind, covers=_COVERED, problem=problem)
    # Reading a compressed shard leaves a decompressed copy beside it, and may delete the compressed one.
    current = set()
    for shard in shards:
        *subfolders, name = shard["raw_data"]["basename"].split("/")
        is_raw = not shard["zip_data"] or (folder / "/".join(subfolders) if subfolders else folder).has_file(
            name
        )
        current.add(shard["raw_data" if is_raw else "zip_data"]["basename"])
    return Table(kind, current, _COVERED)
