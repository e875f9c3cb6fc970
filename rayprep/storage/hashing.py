"""Hashes. A checksum is of a stored file's bytes, and a digest is of a value, such as a job's settings."""

from collections.abc import Iterator
from typing import Any

import msgspec
import xxhash

from rayprep.errors import RayprepError
from rayprep.storage.location import Location


def digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(value, order="sorted"))


class DamagedFileError(RayprepError):
    """A file does not match its seal."""


class Checksum(msgspec.Struct, frozen=True):
    """What a file must still match to be the one that was written."""

    size: int
    xxh3: str

    def checked(self, file: Location) -> Iterator[bytes]:
        """The file's blocks. Raises after the last one, unless they match."""
        size, digest = 0, xxhash.xxh3_64()
        for buffer in file.buffers():
            size += len(buffer)
            digest.update(buffer)
            yield buffer
        if size != self.size:
            raise DamagedFileError(f"{file} has {size:,} bytes, not {self.size:,}")
        if digest.hexdigest() != self.xxh3:
            raise DamagedFileError(f"{file} differs from its checksum")
