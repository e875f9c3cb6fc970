"""Files on a local disk or in an object store, and their atomic publishing."""

from rayprep.storage.draft import DamagedFileError, Draft, Seal
from rayprep.storage.location import Entry, Location, PathLike, storage_errors

__all__ = ["DamagedFileError", "Draft", "Entry", "Location", "PathLike", "Seal", "storage_errors"]
