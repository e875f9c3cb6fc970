"""What a Hugging Face dataset's metadata says about its files: their splits, and their configs.

A card is the YAML at the top of a repository's README.md. Its configs are versions or parts of the dataset,
and may hold the same documents, as a sample does.
"""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from glob import escape
from itertools import takewhile
from typing import Any

from rayprep.sources.folders import Folder
from rayprep.sources.globs import WILDCARD, braced, globs_for, quoted, rests
from rayprep.sources.splits import for_training, named_splits
from rayprep.sources.tables.saved import saved_splits
from rayprep.terminal import plural, shown_name

CARD = "README.md"
CARD_BYTES = 16 << 20
LISTED_CONFIGS = 12
_ANY_FILE = {"**": ""}
_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf)?\s*---[ \t\r]*\n(.*?)\n---", re.DOTALL)
_CARD_KEYS = {"configs", "dataset_info", "task_categories", "size_categories", "pretty_name", "license"}


@dataclass
class Config:
    name: str
    patterns: dict[str, str]
    """The split that each of its globs gives. It is empty where the card names none."""
    files: dict[str, str] = field(default_factory=dict)
    """The split of each input file that it has."""


@dataclass(frozen=True)
class Dataset:
    folder: Folder
    paths: list[str]
    """Its files among the inputs, relative to its folder and sorted."""
    configs: list[Config]
    """The configs that have any of those."""

    @property
    def splits(self) -> dict[str, str]:
        """Names decide where the metadata does not. Of two configs that disagree, the larger decides."""
        by_size = sorted(self.configs, key=lambda config: len(config.files))
        declared = {path: split for config in by_size for path, split in config.files.items() if split}
        return named_splits(self.paths, at_any_depth=True) | declared

    @property
    def missing(self) -> list[str]:
        """The files that are listed by name in a split of which others are here."""
        return [
            path
            for config in self.configs
            for splits in [set(config.files.values())]
            for path, split in config.patterns.items()
            if split in splits and not WILDCARD.search(path) and not self.folder.may_hold(path)
        ]

    @property
    def ambiguity(self) -> str | None:
        """Say why the whole folder is no input, unless one config has all its files."""
        if not self.configs or any(len(config.files) == len(self.paths) for config in self.configs):
            return None
        lines = [
            f"{shown_name(it.name)}: {self._shown(self._globs(it))}" for it in self.configs[:LISTED_CONFIGS]
        ]
        if more := len(self.configs[LISTED_CONFIGS:]):
            lines.append(f"and {more:,} more, which its {CARD} lists")
        listed = {path for config in self.configs for path in config.files}
        if unlisted := set(self.paths) - listed:
            lines.append(f"in no config: {self._shown(globs_for(unlisted, listed))}")
        return (
            f"{self.folder.location} is a dataset with {plural(len(self.configs), 'config')}"
            f"{' and other files' * bool(unlisted)}, which may hold the same documents. "
            "Give one of these instead, or a glob without ** that takes several:"
            + "".join(f"\n  {line}" for line in lines)
        )

    def _globs(self, config: Config) -> list[str]:
        """Prefer the card's own globs, unless one would take more here, by matching a folder."""
        wanted = set(for_training(config.files) or config.files)
        others, splits = set(self.paths) - wanted, {config.files[path] for path in wanted}
        own = [glob for glob, split in config.patterns.items() if split in splits]
        globs = [glob for glob in own if any(_files(glob, self.paths))]
        if len(globs) > 1 or not others.isdisjoint(_files(f"{globs[0]}/**", self.paths)):
            globs = globs_for(wanted, others)
        return globs

    def _shown(self, globs: list[str]) -> str:
        folder, glob = self.folder.location.uri, braced(globs)
        return quoted([f"{escape(folder) if WILDCARD.search(glob) else folder}/{glob}"])


def dataset_in(folder: Folder, paths: list[str]) -> Dataset | None:
    """Return None unless the folder is the root of a dataset."""
    card, saved = _card(folder), saved_splits(folder)
    if not (card or saved or _is_repository(folder) or folder.has_file("dataset_info.json")):
        return None
    # A saved DatasetDict is one config, which has the whole folder.
    patterns = _ANY_FILE | {f"{escape(split)}/*": split for split in saved}
    configs = [Config("default", patterns)] if saved else _configs(card)
    paths = sorted(paths)
    for config in configs:
        config.files = {path: split for it, split in config.patterns.items() for path in _files(it, paths)}
    # A config that names no files has those that the others leave, if they leave any.
    claimed = {path for config in configs if config.patterns != _ANY_FILE for path in config.files}
    for config in configs:
        if config.patterns == _ANY_FILE:
            config.files = {path: "" for path in paths if path not in claimed} or config.files
    return Dataset(folder, paths, [config for config in configs if config.files])


def _is_repository(folder: Folder) -> bool:
    location = folder.location
    is_snapshot = re.search(r"/datasets--[^/]+/snapshots/[^/]+$", location.uri)
    return bool(is_snapshot) or (location.uri.startswith("hf://datasets/") and location.uri == location.top)


def _card(folder: Folder) -> dict[str, Any]:
    entry = folder.entry(CARD)
    if not (entry and entry.size and (match := _FRONT_MATTER.match(folder.read(CARD, CARD_BYTES)))):
        return {}
    import yaml  # type: ignore[import-untyped]  # Most runs never need it.

    with suppress(yaml.YAMLError, ValueError, RecursionError):  # Other programs write front matter too.
        card = yaml.load(match[1], getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        if isinstance(card, dict) and _CARD_KEYS & card.keys():
            return card
    return {}


def _configs(card: dict[str, Any]) -> list[Config]:
    """`data_files` is a glob, a list of them, or a list of splits that each have a glob or a list."""
    configs = []
    for config in _listed(card.get("configs")):
        if not isinstance(config, dict):
            continue  # Old cards list only the names.
        patterns = {
            posixpath.normpath(f"{config.get('data_dir') or '.'}/{path}"): str(entry.get("split") or "")
            for it in _listed(config.get("data_files") or "**")
            for entry in [it if isinstance(it, dict) else {"path": it}]
            for path in _listed(entry.get("path"))
            if isinstance(path, str)
        }
        configs.append(Config(str(config.get("config_name", "default")), patterns))
    # Other cards have only the configs' names, which are those of their folders.
    names = [str(it.get("config_name")) for it in _listed(card.get("dataset_info")) if isinstance(it, dict)]
    by_name = [Config(it, {f"{top}{escape(it)}/**": "" for top in ("", "data/")}) for it in names]
    return configs or (by_name if len(names) > 1 else [])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _files(pattern: str, paths: list[str]) -> Iterator[str]:
    """Yield the sorted paths that a card's glob matches. Unlike ours, it does not take a folder's files."""
    start, segments = re.split(r"[*?\[]", pattern)[0], tuple(pattern.split("/"))
    following = (paths[index] for index in range(bisect_left(paths, start), len(paths)))
    for path in takewhile(lambda path: path.startswith(start), following):
        patterns = {segments}
        for name in path.split("/"):
            patterns = rests(patterns if segments[-1] == "**" else patterns - {()}, name)
        if () in patterns:
            yield path
