"""Signs that a folder lacks some of its data: a gap in numbered files, or a file that would be left out."""

import functools
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rayprep.errors import RayprepError
from rayprep.sources.folders import Folder
from rayprep.sources.formats import COMPRESSION_OF_SUFFIX, FORMAT_OF_SUFFIX, parse_name
from rayprep.sources.globs import quoted
from rayprep.sources.listing import Found
from rayprep.sources.splits import NUMBERED
from rayprep.storage import Location
from rayprep.terminal import shown_name, some

_HASH = re.compile(r"[-_][0-9a-f]{8,}(-[0-9a-f]{4,})*")
_UNFINISHED = {"part", "partial", "filepart", "crdownload", "download", "incomplete", "tmp", "gstmp", "aria2"}
_PACKED = {"lz4", "br", "sz", "snappy", "lzma", "lzo", "lz", "z", "deflate", "zip", "7z", "rar", "tar", "tgz"}
_WRAPPING = {*_UNFINISHED, *_PACKED, *COMPRESSION_OF_SUFFIX}
_AWS_UNFINISHED = re.compile(r"(?=.*[a-f])[0-9a-f]{8}")


class _Series(NamedTuple):
    """The files of a folder whose names are `start`, a number "of" `total`, and `end` or a hash."""

    folder: Folder
    start: str
    end: str
    total: int


def incomplete(subject: str, names: list[str], like: Found) -> RayprepError:
    """`names` are of the files that are missing. `like` is one that is there."""
    return RayprepError(
        f"{subject} is incomplete: it lacks {_shown(names)}. Copy or download it again. "
        f"To read only what is there, {_by_glob(like)}"
    )


def _require_or_warn(missing: list[str], beside: Found, whole: Collection[Folder]) -> list[str]:
    """Refuse a whole folder that lacks some files of a series. For a glob, return a warning."""
    if beside.folder in whole:
        raise incomplete(str(beside.folder.location), missing, beside)
    return [f"A series of files lacks {_shown(missing)}."]


def check_numbers(files: list[Found], whole: Collection[Folder]) -> list[str]:
    """Look for gaps in names such as train-0000N-of-00003."""
    examples = {it[0]: found for found in files if (it := _place(found.folder, found.location.name))}
    examples = {series: found for series, found in examples.items() if not found.is_named}
    numbers: dict[_Series, set[int]] = defaultdict(set)
    for folder in {series.folder for series in examples}:
        for series, number in filter(None, (_place(folder, name) for name in folder.children)):
            numbers[series].add(number)
    # Each file of a series may end in a title of its own, so those that start alike are counted together.
    counts: dict[_Series, Counter[int]] = defaultdict(Counter)
    anywhere: dict[tuple[str, int], Counter[int]] = defaultdict(Counter)
    for series in examples:
        counts[series._replace(end="")].update(numbers[series])
        anywhere[shape(series.start), series.total].update(numbers[series])
    warnings = []
    for series, found in {it._replace(end=""): found for it, found in examples.items()}.items():
        absent, spread = _absent(series, counts[series], found), anywhere[shape(series.start), series.total]
        is_spread = absent and len(spread) == series.total == spread.total()  # It may fill several folders.
        if absent and (not is_spread or _absent(series, spread, found)):
            warnings += _require_or_warn(absent, found, whole)
    return warnings


def written_twice(files: list[Found]) -> str | None:
    """Say why the files are ambiguous, if one series was written over another and replaced none of it."""
    seen: dict[object, tuple[Found, int]] = {}
    for found in files:
        if place := _place(found.folder, found.location.name):
            series, _ = place
            first, total = seen.setdefault(series._replace(total=0), (found, series.total))
            twin, _ = seen.setdefault(place, (found, total))
            if total != series.total or twin is not found:
                names = [it.location.name for it in (first if twin is found else twin, found)]
                return (
                    f"{series.folder.location} holds two versions of one series of files ({_shown(names)}). "
                    "Delete the older one, or choose one with a glob"
                )
    return None


def check_left_out(files: list[Found], unknown: list[tuple[Folder, str]]) -> None:
    """Refuse a file of the data that is packed, unfinished or without a suffix."""
    if not unknown:
        return
    read = {(found.folder, parse_name(found.location.name).stem): found for found in files}
    shapes = {(folder, shape(stem)): found for (folder, stem), found in read.items() if "#" in shape(stem)}
    anywhere = {shape: found for (_, shape), found in shapes.items()}
    for folder, name in unknown:
        words = name.split(".")
        stems = [".".join(words[:length]) for length in range(1, len(words) + 1)]
        suffixes = {word.lower().strip("_") for word in words[1:]}
        last = words[-1].lower().strip("_")
        last = "part" if words[1:] and _AWS_UNFINISHED.fullmatch(last) else last
        if copies := [read[folder, stem] for stem in stems if (folder, stem) in read]:
            # It belongs to a file that is read, such as its checksum. But browsers and aria2 make that early.
            like = copies[0] if last == "aria2" or (last in _UNFINISHED and not copies[0].size) else None
        elif last in _WRAPPING and not any(map(folder.has_folder, stems)):
            like = next((anywhere[it] for it in map(shape, stems) if it in anywhere), None)
            like = like or (files[0] if suffixes & FORMAT_OF_SUFFIX.keys() else None)
        else:
            like = shapes.get((folder, shape(name)))
        if like:
            remedy = "Finish its download" if last in _UNFINISHED else "Unpack, convert or rename it"
            raise RayprepError(
                f"{shown_name(str(folder.location / name))} looks like part of the data, but its suffix "
                f"names no format that rayprep reads. {remedy}. "
                f"To leave it out, move it away, or {_by_glob(like)}"
            )


def shape(name: str) -> str:
    """The files of one series have one shape: "part-#"."""
    return re.sub(r"\d+", "#", _HASH.sub("0", name))


def _place(folder: Folder, name: str) -> tuple[_Series, int] | None:
    """A text's title may be "Best-2-of-3", so there only padded numbers count."""
    if "of" not in name:
        return None
    stem, format, _ = parse_name(name)
    if not (match := NUMBERED.search(stem)) or int(match[1]) > int(match[2]):
        return None
    if format == "text" and not match[1].startswith("0"):
        return None
    end = _HASH.sub("", stem[match.end() :])
    return _Series(folder, stem[: match.start()], end, int(match[2])), int(match[1])


def _absent(series: _Series, counts: Counter[int], example: Found) -> list[str]:
    """Name the first few numbers that fewer files have than the rest. Most writers count from 0."""
    match = NUMBERED.search(name := example.location.name)
    assert match
    first, most = int(series.total in counts and 0 not in counts), max(counts.values())
    expected = range(first, first + series.total)
    lacking = series.total - sum(counts[n] == most for n in counts if n in expected)
    absent = islice((n for n in expected if counts[n] < most), min(lacking, 3))
    names = [f"{series.start}{n:0{len(match[1])}}{name[match.end(1) : match.end()]}" for n in absent]
    return names + [f"{lacking - len(names):,} more"] * (lacking > len(names))


def _by_glob(like: Found) -> str:
    glob = like.glob if like.idx else like.folder_glob
    if glob and not glob.endswith("*"):
        return f"give the glob {quoted([glob])} in place of the folder"
    return "give a glob that matches the files themselves, and no folder"


def _shown(names: list[str]) -> str:
    return shown_name(some(names, 4))


def check_downloads(files: list[Found], whole: Collection[Folder]) -> list[str]:
    """Compare the files with the list of a repository's files that `hf download` stores.

    A download may leave out a folder or a kind of file on purpose, so only gaps in a series count.
    """
    by_folder: dict[Folder, list[Found]] = {}
    for found in files:
        if found.location.is_local and not found.is_named:
            by_folder.setdefault(found.folder, []).append(found)
    download_of, warnings = functools.cache(_download_at), []
    for folder, here in by_folder.items():
        root: Folder | None = folder
        while root and download_of(root.location) is None:
            root = root.parent
        listed = (download_of(root.location) or {}).get(folder.location.uri, []) if root else []
        absent = [name for name in listed if name not in folder.children]
        examples = {shape(found.location.name): found for found in here} if absent else {}
        if missing := [name for name in absent if shape(name) in examples]:
            warnings += _require_or_warn(missing, examples[shape(missing[0])], whole)
    return warnings


def _download_at(root: Location) -> dict[str, list[str]] | None:
    """Return the names that each folder should hold, if this is the root of a download."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if root.parent.name == "snapshots":
            listing = root.parent.parent / f"trees/{root.name}.json"
        else:
            trees = Path(root.path, ".cache/huggingface/trees")
            listing = Location.of(max(trees.glob("*.json"), key=os.path.getmtime))
        names: dict[str, list[str]] = {}
        for path in json.loads(listing.read())["files"]:
            names.setdefault((root / path).parent.uri, []).append((root / path).name)
        return names
    return None
