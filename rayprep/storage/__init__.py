"""Files on a local disk or in an object store, and their atomic publishing."""

from rayprep.storage.draft import Draft
from rayprep.storage.filesystems import service_settings
from rayprep.storage.hashing import Checksum, DamagedFileError, digest
from rayprep.storage.location import Entry, Location, storage_errors

# Marks an output folder. With two underscores, `datasets`, pyarrow and Spark all pass over it.
STATE = "__rayprep__"

__all__ = [
    "STATE",
    "Checksum",
    "DamagedFileError",
    "Draft",
    "Entry",
    "Location",
    "digest",
    "service_settings",
    "storage_errors",
]
