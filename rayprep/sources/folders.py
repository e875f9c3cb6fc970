"""A folder of input, listed at most once, on a local disk or in an object store."""

import functools
import glob
import os
import re
import shlex
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from rayprep.storage import Entry, Location
from rayprep.storage.remote import ChooseFolders
from rayprep.terminal import shown_name

# MERGED sources/folders


@dataclass(eq=False)
class Folder:
    location: Location
    known: dict[Location, "Folder"] = field(default_factory=dict, repr=False)
    """The folders that one search for inputs has met. They share this, so that none is listed twice."""
    _children: "Mapping[str, os.DirEntry[str] | Entry] | None" = field(default=None, repr=False)

    def at(self, location: Location) -> "Folder":
        return self.known.setdefault(location, Folder(location, self.known))

    def __truediv__(self, name: str) -> "Folder":
        return self.at(self.location / name)

    @cached_property
    def parent(self) -> "Folder | None":
        """The folder above this one, or None at the top of a disk, a bucket or a repository on the hub."""
        return self.at(self.location.parent) if self.location.uri != self.location.top else None

    @property
    def children(self) -> "Mapping[str, os.DirEntry[str] | Entry]":
        if self._children is None:
            if self.location.is_local:  # This does not look at each file, as a listing with sizes would.
                with os.scandir(self.location.path) as entries:
                    self._children = {entry.name: entry for entry in entries}
            else:
                self._children = _by_name(self.location.children())
        return self._children

    def list_ahead(self, choose: ChooseFolders) -> None:
        """List a remote folder and the chosen folders below it, in as little time as its store allows."""
        if not self.location.is_local:
            for path, entries in self.location.remote_store.walk(self.location.uri, choose):
                (self / path.rstrip("/") if path else self)._children = _by_name(entries)

    @property
    def is_listed(self) -> bool:
        return self._children is not None

    @cached_property
    def is_listable(self) -> bool:
        """Whether the user may list it. Access to a file does not imply access to the folders above it."""
        with suppress(OSError):
            return self.children is not None
        return False

    def has_folder(self, name: str) -> bool:
        child = self.children.get(name)
        return child is not None and (child.is_dir() if isinstance(child, os.DirEntry) else child.is_folder)

    def has_file(self, name: str) -> bool:
        return name in self.children and not self.has_folder(name)

    def may_hold(self, path: str) -> bool:
        """Look only in folders that were listed anyway. The user did not ask for the files in any other."""
        name, _, rest = path.partition("/")
        return not self.is_listed or (name in self.children and (not rest or (self / name).may_hold(rest)))

    def entry(self, name: str) -> Entry | None:
        """Return the entry of a file in it. The folder is not listed for this, but a listing is used."""
        if self.is_listed and not self.has_file(name):
            return None
        child = self.children[name] if self.is_listed else None
        return child if isinstance(child, Entry) else (self.location / name).stat()

    def read(self, name: str, size: int | None = None) -> bytes:
        return (self.location / name).read(0, size)


def _by_name(entries: list[Entry]) -> dict[str, Entry]:
    """If an object has the name of a folder, it only marks that folder."""
    return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.is_folder)}


# MERGED sources/globs
# Matching globs, and writing one for a message. A glob that matches a folder takes all that is in it.

WILDCARD = re.compile(r"[*?]|\[.+\]")
BRACES = re.compile(r"(.*)\{([^{}]*,[^{}]*)\}(.*)")
_REST_OF_WORD = re.compile(r"[^/]*(?=/)|.[^\W\d_]*")  # In a folder's name, it is the rest of that name.
_SUFFIXES = re.compile(r"\.[A-Za-z]\w*(\.(gz|gzip|zstd?|bz2|xz))?$")

Pattern = tuple[str, ...]
"""The segments of a glob that are still to match. The empty pattern matches everything."""


def rests(patterns: set[Pattern], name: str) -> set[Pattern]:
    """Match one name, and return each possible rest: ("**", "a") and "a" give itself and ()."""
    return {rest for pattern in patterns for rest in _advance(pattern, name)}


def matches(pattern: str, path: str) -> bool:
    return () in functools.reduce(rests, path.split("/"), {tuple(pattern.split("/"))})


def alternatives(pattern: str) -> list[str]:
    """Expand one pair of braces. A comma in a name is written as [,]."""
    match = BRACES.fullmatch(pattern)
    return [match[1] + it + match[3] for it in re.split(r",(?!\])", match[2])] if match else [pattern]


def braced(globs: list[str]) -> str:
    """Join relative paths and globs into one."""
    escaped = (re.sub("[{}]", "?", it if "*" in it else glob.escape(it)).replace(",", "[,]") for it in globs)
    return globs[0] if len(globs) == 1 else "{" + ",".join(escaped) + "}"


def globs_for(wanted: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return the folders, files or globs that take the wanted paths and no other: one, if it can be."""
    unwanted, groups = sorted(others), defaultdict(list)
    for path in sorted(wanted):
        at = bisect(unwanted, path)
        shared = max((len(common_start([path, it])) for it in unwanted[max(at - 1, 0) : at + 1]), default=0)
        rest = _REST_OF_WORD.match(path, shared)
        groups[path[: rest.end()] if rest and rest[0] else path[: shared + 1]].append(path)
    globs = [_glob_of(start, paths) for start, paths in groups.items()]
    if len(globs) > 1 and len({it.count("/") for it in globs}) == 1:
        merged = "/".join(map(_either, zip(*(it.split("/") for it in globs), strict=True)))
        if not any(matches(merged, path) for path in unwanted):
            return [merged]
    return globs


def glob_like(folder: str, names: Iterable[str], subfolders: str = "") -> str:
    """Return a glob for the files at any depth in the folder whose suffixes are among those of `names`."""
    suffixes = sorted(set(map(_suffixes, names)))
    return f"{glob.escape(folder)}{subfolders}**/*{braced(suffixes) if all(suffixes) else ''}"


def quoted(globs: Iterable[str]) -> str:
    """Spell paths so that they can be pasted into a shell, and nearly always each into Python."""
    return " ".join(shlex.quote(it) if "'" in it else f"'{it}'" for it in map(shown_name, globs))


def common_start(texts: Iterable[str]) -> str:
    return os.path.commonprefix(list(texts))  # noqa: RUF071 (characters are what is compared here)


def _advance(pattern: Pattern, name: str) -> set[Pattern]:
    if pattern in ((), ("**",)):
        return {()}
    if pattern[0] == "**":
        return {pattern} | _advance(pattern[1:], name)
    return {pattern[1:]} if fnmatchcase(name, pattern[0]) else set()


def _glob_of(start: str, paths: list[str]) -> str:
    """No other path begins with `start`, unless that is all of a wanted path."""
    if all(path.startswith(start.rstrip("/") + "/") for path in paths):
        return start.rstrip("/")
    if len(paths) == 1:
        return paths[0]
    start += re.split(r"\d", common_start(paths).removeprefix(start))[0]
    suffixes = {_suffixes(path.removeprefix(start)) for path in paths}
    return f"{glob.escape(start)}*{suffixes.pop() if len(suffixes) == 1 else ''}"


def _suffixes(name: str) -> str:
    match = _SUFFIXES.search(name)
    return match[0] if match else ""


def _either(segments: tuple[str, ...]) -> str:
    if len(set(segments)) == 1:
        return segments[0]
    start = re.split(r"[\[*]", common_start(segments))[0]
    end = common_start(it.removeprefix(start)[::-1] for it in segments).partition("]")[0][::-1]
    return f"{start}*{end.lstrip('*')}"
