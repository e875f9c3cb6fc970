"""Random access to the arrays in a finished corpus's files, through memory maps or ranged reads."""

import functools
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus import index
from rayprep.corpus.cache import Cache, map_file
from rayprep.corpus.copies import Copies
from rayprep.corpus.damage import naming_damage
from rayprep.corpus.fetched import FetchedRanges
from rayprep.corpus.manifest import BIN, IDX, MASK, ShardEntry
from rayprep.documents import Ids
from rayprep.errors import RayprepError, require
from rayprep.storage import ChangedError, Hasher, Location, RequestPool, storage_errors

MAX_MAPS = 16_384  # Linux allows a process 65,530 by default.


class ShardFiles:
    """A whole array is mapped on first use, from a copy if it is remote. `read` and `fetch` make no copy.

    Only a copy is checked against its checksum here. The object pickles without its maps.
    """

    def __init__(self, root: Location, dtype: np.dtype[Any], cache: Cache) -> None:
        self.root = root
        self.dtype = dtype
        self.cache = cache
        self.copies = Copies(root, cache)
        self._versions: dict[str, str] = {}
        self._maps: dict[str, Any] = {}
        self._mapped_bytes = 0
        self._in_memory: dict[str, bytes] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {"copies": self.copies, "_versions": self._versions.copy()}
        return ShardFiles, (self.root, self.dtype, self.cache), kept

    def ids(self, shard: ShardEntry) -> Ids:
        return np.frombuffer(self._mapped(shard, BIN), self.dtype)

    def mask(self, shard: ShardEntry) -> NDArray[np.uint8]:
        return np.frombuffer(self._mapped(shard, MASK), np.uint8)

    def load_index(self, shard: ShardEntry) -> None:
        self._mapped(shard, IDX)

    def check_index(self, shard: ShardEntry) -> None:
        hasher = Hasher()
        with naming_damage(self.root, shard.name):
            hasher.update(self._mapped(shard, IDX))
            shard.files[IDX].confirm(hasher.checksum, self.root / (shard.name + IDX))

    def byte_offsets(self, shard: ShardEntry) -> NDArray[np.int64]:
        """Return where each document starts in the `.bin`. The format leaves this array unaligned."""
        return index.read_byte_offsets(self._mapped(shard, IDX))

    def fetch(
        self, shard: ShardEntry, suffix: str, tokens: Sequence[range], pool: RequestPool
    ) -> FetchedRanges:
        """Begin to fetch the ids or the mask of these ranges of the shard's tokens."""
        dtype = np.dtype(np.uint8) if suffix == MASK else self.dtype
        return FetchedRanges(functools.partial(self.read, shard, suffix), dtype, tokens, pool)

    def read(self, shard: ShardEntry, suffix: str, start: int, size: int) -> Any:
        """Read a range of a file's bytes, without fetching the rest of a remote one."""
        if self.root.is_local:
            return memoryview(self._mapped(shard, suffix))[start : start + size]
        if not size:
            return b""
        location = self.root / (shard.name + suffix)
        with storage_errors():
            try:
                data = location.read(start, size, self._version(shard, suffix))
            except (ChangedError, FileNotFoundError):
                raise RayprepError(
                    f"{location} was changed or removed while it was being read; "
                    "wait until nothing writes to the corpus, and load it again"
                ) from None
        require(
            len(data) == size,
            f"{location} gave only {len(data):,} of the {size:,} bytes at {start:,}; run rayprep verify",
        )
        return data

    def _version(self, shard: ShardEntry, suffix: str) -> str:
        """A range has no checksum, so every read insists on the version whose size was checked here."""
        name = shard.name + suffix
        with self._lock(name):
            if name not in self._versions:
                if not (entry := (self.root / name).stat()):
                    raise RayprepError(f"{self.root / name} is missing; run rayprep verify")
                self._require_size(entry.size == shard.files[suffix].size, name)
                self._versions[name] = entry.version
            return self._versions[name]

    def _mapped(self, shard: ShardEntry, suffix: str) -> Any:
        name = shard.name + suffix
        if (buffer := self._maps.get(name)) is None:
            with self._lock(name), storage_errors():
                # Another thread may have been first.
                if (buffer := self._maps.get(name, self._in_memory.get(name))) is None:
                    buffer = self._map(name, shard, suffix)
        return buffer

    def _map(self, name: str, shard: ShardEntry, suffix: str) -> Any:
        checksum, location = shard.files[suffix], self.root / name
        if checksum.size == 0:
            return b""
        self._make_room(checksum.size)
        if location.is_local:
            buffer = map_file(location.path)
        else:
            buffer = (self.copies.index if suffix == IDX else self.copies.shard)(location, checksum)
        self._require_size(len(buffer) == checksum.size, name)
        if isinstance(buffer, bytes):
            self._in_memory[name] = buffer
        else:
            with self._lock():
                self._maps[name] = buffer
                self._mapped_bytes += checksum.size
        return buffer

    def _make_room(self, size: int) -> None:
        """A map keeps an evicted file on the disk, so the cache's limit binds the maps too."""
        with self._lock():
            while self._maps and (
                len(self._maps) >= MAX_MAPS
                or not (self.root.is_local or self.cache.has_room_for(self._mapped_bytes + size))
            ):
                self._mapped_bytes -= len(self._maps.pop(next(iter(self._maps))))

    def _lock(self, name: str = "") -> threading.Lock:
        """Return a file's lock, or else that of the maps. A forked process must not inherit a held one."""
        return self._locks.setdefault((os.getpid(), name), threading.Lock())

    def _require_size(self, right: bool, name: str) -> None:
        require(right, f"{self.root / name} is not the size that the manifest says; run rayprep verify")
