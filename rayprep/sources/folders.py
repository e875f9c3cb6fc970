"""A folder of input, listed at most once, on a local disk or in an object store."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from pyarrow import fs

from rayprep.storage import Location


@dataclass(eq=False)
class Folder:
    location: Location
    known: dict[Location, "Folder"] = field(default_factory=dict, repr=False)
    """The folders that one search for inputs has met. They share this, so that none is listed twice."""

    def at(self, location: Location) -> "Folder":
        return self.known.setdefault(location, Folder(location, self.known))

    def __truediv__(self, name: str) -> "Folder":
        return self.at(self.location / name)

    @property
    def parent(self) -> "Folder | None":
        """The folder above this one, or None at the top of a disk, a bucket or a repository on the hub."""
        top = 2 if self.location.uri.startswith("hf://") else 0  # datasets/OWNER/NAME
        return self.at(self.location.parent) if self.location.path.rstrip("/").count("/") > top else None

    @cached_property
    def children(self) -> dict[str, "os.DirEntry[str] | fs.FileInfo"]:
        location = self.location
        if location.is_local:
            with os.scandir(location.path) as entries:
                return {entry.name: entry for entry in entries}
        infos = location.filesystem.get_file_info(fs.FileSelector(location.path))
        return {info.base_name: info for info in infos if info.path.rstrip("/") != location.path}

    @property
    def is_listed(self) -> bool:
        return "children" in vars(self)

    @cached_property
    def is_listable(self) -> bool:
        """Whether the user may list it. Access to a file does not imply access to the folders above it."""
        with suppress(OSError):
            return self.children is not None
        return False

    def has_folder(self, name: str) -> bool:
        child = self.children.get(name)
        return child is not None and (child.is_dir() if isinstance(child, os.DirEntry) else not child.is_file)

    def has_file(self, name: str) -> bool:
        return name in self.children and not self.has_folder(name)

    def read(self, name: str, size: int | None = None) -> bytes:
        return (self.location / name).read(0, size)
