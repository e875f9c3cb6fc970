"""Reading the records that rayprep stores, each of which starts with a format version."""

from types import ModuleType
from typing import TypeVar, cast

import msgspec

from rayprep.errors import RayprepError, require
from rayprep.storage import Location

FORMAT_VERSION = 1


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION


Record = TypeVar("Record", bound=Versioned)


class DamagedRecordError(RayprepError):
    """A stored record cannot be decoded."""


def read_record(location: Location, kind: type[Record], codec: ModuleType = msgspec.json) -> Record | None:
    """The record stored here, or None if there is no such file."""
    try:
        data = location.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        version = codec.decode(data, type=Versioned).format_version
        require(
            version <= FORMAT_VERSION,
            f"{location} has format version {version}, and this rayprep reads up to version "
            f"{FORMAT_VERSION}; upgrade rayprep",
        )
        return cast(Record, codec.decode(data, type=kind))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedRecordError(f"{location} is damaged or was not written by rayprep: {error}") from error


def to_json(record: Versioned) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n"
