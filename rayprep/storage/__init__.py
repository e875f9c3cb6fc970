"""Files on a local disk or in an object store, and their atomic publishing."""

from rayprep.storage.draft import Draft, Seal, seal_of
from rayprep.storage.location import Entry, Location, PathLike, storage_errors

__all__ = ["Draft", "Entry", "Location", "PathLike", "Seal", "seal_of", "storage_errors"]
