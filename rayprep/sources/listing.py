"""The files that a path, a folder or a glob stands for, and those that are not input."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from pyarrow import fs

from rayprep.errors import RayprepError, require
from rayprep.sources.formats import parse_name
from rayprep.storage import STATE, Location

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_NOT_DATA = re.compile(
    r"""
    (readme|licen[cs]e|copying|notice|changelog|checksums|(md5|sha\d+)sums?) (\.(md|rst|txt))?
    | _success | _(common_)?metadata | _(started|committed)_\d+  # Spark
    | (dataset_(infos?|dict)|dataset-metadata|state|croissant)\.json
    | cache-[0-9a-f]{16}.*\.arrow  # what Dataset.map leaves in a saved dataset
    | thumbs\.db | desktop\.ini
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NOT_DATA_FOLDER = re.compile("_temporary|_delta_log|_spark_metadata|__MACOSX|__pycache__")


class Found(NamedTuple):
    """A file, with its path relative to the input that it was found through."""

    relative: str
    location: Location
    size: int
    revision: str | None


@dataclass
class Lister:
    any_suffix: bool
    """Whether the format was given, so that files need no known suffix."""
    exclude: Location | None
    ignored: list[str] = field(default_factory=list)

    def files(self, source: Location, *, alone: bool) -> list[Found]:
        """The input files of one argument. A file that is not `alone` may come from the shell's glob."""
        if found := _file(source, source.name):
            if not alone and _NOT_DATA.fullmatch(source.name):
                self.ignored.append(str(source))
                return []
            require(
                self._is_readable(source.name),
                f"{source}: its suffix names no format; name one with `format`",
            )
            return [found]
        root, pattern = _split_glob(source)
        if not root.is_folder():
            exists = source.is_local and os.path.exists(source.path)
            problem = (
                "is not a regular file" if exists else "matches no file" if pattern else "does not exist"
            )
            raise RayprepError(f"{source} {problem}")
        before = len(self.ignored)
        files = list(self._walk(root, "", {pattern}, ()))
        passed = self.ignored[before:]
        if files or (not alone and passed == [f"{source}/"]):
            return files
        require(passed, f"{source} matches no file" if pattern else f"{source} is empty")
        require(
            passed != [f"{root}/"],
            f"{root} is an output folder, not an input; to read files in it, name each one",
        )
        raise RayprepError(
            f"{source} holds no input (passed over: {passed[0]}{' and others' * (len(passed) > 1)}); "
            "for files whose suffix names no format, name one with `format`"
        )

    def _walk(
        self, folder: Location, prefix: str, patterns: set[tuple[str, ...]], parents: tuple[str, ...]
    ) -> Iterator[Found]:
        """`patterns` holds what is left of the glob; once one is used up, everything below matches."""
        real = _real(folder)
        children = _children(folder)
        is_output = STATE in children or (self.exclude is not None and real == _real(self.exclude))
        if is_output or real in parents:  # the second is a loop of links
            self.ignored.append(f"{folder}/")
            return
        for name, info in sorted(children.items()):
            is_folder = info.is_dir() if isinstance(info, os.DirEntry) else not info.is_file
            rests = {rest for pattern in patterns for rest in _advance(pattern, name)}
            if not rests or not (is_folder or () in rests):
                continue
            child = folder / name
            if name.startswith(".") or (_NOT_DATA_FOLDER if is_folder else _NOT_DATA).fullmatch(name):
                self.ignored.append(f"{child}{'/' * is_folder}")
            elif is_folder:
                yield from self._walk(child, f"{prefix}{name}/", rests, (*parents, real))
            elif not self._is_readable(name):
                self.ignored.append(str(child))
            else:
                found = _file(child, prefix + name, None if folder.is_local else info)
                if found is None:
                    raise RayprepError(f"{child} is a broken link or not a regular file")
                yield found

    def _is_readable(self, name: str) -> bool:
        return self.any_suffix or parse_name(name).format is not None


def _split_glob(source: Location) -> tuple[Location, tuple[str, ...]]:
    """A glob's fixed prefix, and the segments after it. A folder that exists is never a glob."""
    root = source
    pattern: tuple[str, ...] = ()
    while _WILDCARD.search(root.path) and not (root.is_local and root.is_folder()):
        require("/" in root.path, f"{source}: a bucket's name cannot hold a wildcard")
        root, pattern = root.parent, (root.name, *pattern)
    return root, pattern


def _advance(pattern: tuple[str, ...], name: str) -> set[tuple[str, ...]]:
    """What may be left of a glob after this name: ("**", "a") after "a" gives itself and ()."""
    if pattern in ((), ("**",)):
        return {()}
    if pattern[0] == "**":
        return {pattern} | _advance(pattern[1:], name)
    return {pattern[1:]} if fnmatchcase(name, pattern[0]) else set()


def _real(location: Location) -> str:
    return os.path.realpath(location.path) if location.is_local else location.uri


def _children(folder: Location) -> dict[str, "os.DirEntry[str] | fs.FileInfo"]:
    if folder.is_local:
        with os.scandir(folder.path) as entries:
            return {entry.name: entry for entry in entries}
    infos = folder.filesystem.get_file_info(fs.FileSelector(folder.path))
    return {info.base_name: info for info in infos if info.path.rstrip("/") != folder.path}


def _file(location: Location, relative: str, info: fs.FileInfo | None = None) -> Found | None:
    """None unless a regular file, or a link to one, is here. `info` saves a request to an object store."""
    if location.is_local:
        if not os.path.isfile(location.path):
            return None
        status = os.stat(location.path)
        return Found(relative, location, status.st_size, f"{status.st_size}:{status.st_mtime_ns}")
    if info is None and _WILDCARD.search(location.path.partition("/")[0]):
        return None
    info = info or location.filesystem.get_file_info(location.path)
    if not info.is_file:
        return None
    version = info.mtime_ns
    if location.uri.startswith("hf://"):  # the hub lists hashes, not times
        version = location.filesystem.handler.fs.info(location.path).get("blob_id")
    return Found(relative, location, info.size, None if version is None else f"{info.size}:{version}")
