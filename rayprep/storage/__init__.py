"""Files on a local disk or in an object store, and their atomic publishing."""

from rayprep.storage.draft import Draft
from rayprep.storage.filesystems import service_settings
from rayprep.storage.hashing import Checksum, DamagedFileError, Hasher, digest
from rayprep.storage.location import Entry, Location, default_cache_dir, storage_errors

# This subfolder marks an output folder. `datasets`, pyarrow and Spark ignore a name with two underscores.
STATE = "__rayprep__"

__all__ = [
    "STATE",
    "Checksum",
    "DamagedFileError",
    "Draft",
    "Entry",
    "Hasher",
    "Location",
    "default_cache_dir",
    "digest",
    "service_settings",
    "storage_errors",
]
