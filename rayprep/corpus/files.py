"""The arrays in a finished corpus's files, memory-mapped on first use."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus import index
from rayprep.corpus.cache import Cache, map_file
from rayprep.corpus.damage import naming_damage
from rayprep.corpus.manifest import BIN, IDX, MASK, ShardEntry
from rayprep.documents import Ids
from rayprep.errors import require
from rayprep.storage import Hasher, Location, storage_errors

MAX_MAPS = 16_384  # Linux allows a process 65,530 by default.


class ShardFiles:
    """Random access to the shards, as whole arrays. A remote file is first copied to the cache.

    Local files are not checked against their checksums here. It pickles without its maps.
    """

    def __init__(self, root: Location, dtype: np.dtype[Any], cache: Cache) -> None:
        self.root = root
        self.dtype = dtype
        self._cache = cache
        self._maps: dict[str, Any] = {}
        self._mapped_bytes = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardFiles, (self.root, self.dtype, self._cache)

    def ids(self, shard: ShardEntry) -> Ids:
        return np.frombuffer(self._mapped(shard, BIN), self.dtype)

    def mask(self, shard: ShardEntry) -> NDArray[np.uint8]:
        return np.frombuffer(self._mapped(shard, MASK), np.uint8)

    def check_index(self, shard: ShardEntry) -> None:
        hasher = Hasher()
        with naming_damage(self.root, shard.name):
            hasher.update(self._mapped(shard, IDX))
            shard.files[IDX].confirm(hasher.checksum, self.root / (shard.name + IDX))

    def byte_offsets(self, shard: ShardEntry) -> NDArray[np.int64]:
        """Return where each document starts in the `.bin`. The format leaves this array unaligned."""
        return index.read_byte_offsets(self._mapped(shard, IDX))

    def read(self, shard: ShardEntry, suffix: str, start: int, size: int) -> Any:
        """Read a range of a file's bytes, without fetching the rest of a remote one."""
        if self.root.is_local:
            return memoryview(self._mapped(shard, suffix))[start : start + size]
        with storage_errors():
            data = (self.root / (shard.name + suffix)).read(start, size) if size else b""
        self._require_size(len(data) == size, shard.name + suffix)
        return data

    def _mapped(self, shard: ShardEntry, suffix: str) -> Any:
        name = shard.name + suffix
        buffer = self._maps.get(name)
        if buffer is None:
            with self._lock, storage_errors():
                if name not in self._maps:  # Another thread may have been first.
                    self._maps[name] = self._map(name, shard, suffix)
                buffer = self._maps[name]
        return buffer

    def _map(self, name: str, shard: ShardEntry, suffix: str) -> Any:
        checksum, location = shard.files[suffix], self.root / name
        if checksum.size == 0:
            return b""
        # A map keeps an evicted file on the disk, so the cache's limit binds the maps too.
        limit = float("inf") if location.is_local or self._cache.limit is None else self._cache.limit
        while self._maps and (len(self._maps) >= MAX_MAPS or self._mapped_bytes + checksum.size > limit):
            self._mapped_bytes -= len(self._maps.pop(next(iter(self._maps))))
        buffer = map_file(location.path) if location.is_local else self._cache.map(location, checksum)
        self._require_size(len(buffer) == checksum.size, name)
        self._mapped_bytes += checksum.size
        return buffer

    def _require_size(self, right: bool, name: str) -> None:
        require(right, f"{self.root / name} is not the size that the manifest says; run rayprep verify")
