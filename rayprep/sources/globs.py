"""Matches globs, and writes one for a message. A glob that matches a folder takes all that is in it."""

import functools
import glob
import os
import re
import shlex
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase

from rayprep.terminal import shown_name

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
