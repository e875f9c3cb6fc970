"""A local path or an object-store URI, behind one small interface."""

import errno
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, Self, cast

from pyarrow import fs

from rayprep.errors import RayprepError, require
from rayprep.options import PathLike
from rayprep.storage.filesystems import filesystem_of

SCHEMES = ("s3", "gs", "hf")
BUFFER_BYTES = 4 << 20


class Entry(NamedTuple):
    """A file, named relative to the folder that was listed."""

    name: str
    size: int
    mtime_ns: int | None


@dataclass(frozen=True)
class Location:
    """An absolute path or a URI. It holds no credentials: each process finds its own."""

    uri: str

    @classmethod
    def of(cls, value: PathLike) -> Self:
        text = os.fspath(value).removeprefix("file://")
        require(text, "a path is empty")
        require(not re.search("[\ud800-\udfff]", text), f"the path {text!a} is not valid UTF-8; rename it")
        scheme, separator, rest = text.partition("://")
        if not separator:
            return cls(os.path.abspath(os.path.expanduser(text)))
        require(scheme in SCHEMES, f"{scheme}:// is not supported; use a local path, s3://, gs:// or hf://")
        require(rest.partition("/")[0], f"a {scheme}:// address must start with a bucket")
        require(
            scheme == "hf" or not set(":@") & set(rest.partition("/")[0]),
            f"a {scheme}:// address must start with a bucket; give credentials through the environment",
        )
        require(
            not re.search(r"\?[a-z_]+=", rest),
            f"a {scheme}:// address takes no ?options; set AWS_ENDPOINT_URL and the like in the environment",
        )
        return cls(f"{scheme}://{rest.rstrip('/')}")

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return self.uri.startswith("/")

    @property
    def path(self) -> str:
        """The path in the form that `filesystem` takes."""
        return self.uri if self.is_local else self.uri.partition("://")[2]

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    @property
    def filesystem(self) -> Any:
        scheme = "" if self.is_local else self.uri.partition("://")[0]
        return filesystem_of(scheme, self.path.partition("/")[0])

    def is_folder(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.Directory)

    def stat(self) -> Entry | None:
        """Return this file's entry, or None if there is no file here."""
        info = self.filesystem.get_file_info(self.path)
        return Entry(self.name, info.size, info.mtime_ns) if info.is_file else None

    def files(self, *, recursive: bool = True) -> list[Entry]:
        """List the files in this folder. A folder that does not exist has none."""
        selector = fs.FileSelector(self.path, recursive=recursive, allow_not_found=True)
        start = len(self.path.rstrip("/")) + 1
        infos = self.filesystem.get_file_info(selector)
        return [Entry(info.path[start:], info.size, info.mtime_ns) for info in infos if info.is_file]

    def open(self) -> BinaryIO:
        """Open the file for reading. On an object store each read is a request, so read much at a time."""
        if self.is_local:
            return open(self.path, "rb")
        return cast(BinaryIO, self.filesystem.open_input_file(self.path))

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read() if size is None else file.read(size)

    def buffers(self, expected_size: int = BUFFER_BYTES) -> Iterator[bytes]:
        with self.open() as file:
            while buffer := file.read(min(max(expected_size, io.DEFAULT_BUFFER_SIZE), BUFFER_BYTES)):
                yield buffer

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path)

    def delete_folder(self) -> None:
        if self.is_folder():
            self.filesystem.delete_dir(self.path)


@contextmanager
def storage_errors() -> Iterator[None]:
    """Report a failure of the disk or the object store as one that the user can fix."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = "the disk is full; free some space and run the same command again to resume"
            raise RayprepError(message) from error
        raise RayprepError(f"storage failed: {error}{_remedy(str(error))}") from error


def _remedy(message: str) -> str:
    if re.search("ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|PERMISSION_DENIED", message):
        return "\nCheck the credentials and their rights. On a cluster, every node needs its own."
    if re.search("NETWORK_CONNECTION|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|HTTP status 5", message):
        return "\nThe store kept failing. Check its address, or run the same command again later."
    return ""


def default_cache_dir() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "rayprep")
