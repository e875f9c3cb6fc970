"""Which of a remote corpus's files are copied to the cache, and what happens when they do not fit there."""

from collections.abc import Iterable
from typing import Any

from rayprep.corpus.cache import Cache, CachedFile
from rayprep.errors import warn
from rayprep.storage import Checksum, Location, StoreError


class ThrashingError(Exception):
    """A shard is not copied, because the cache cannot keep it. The caller fetches its own ranges instead."""


class Copies:
    """Indexes are always copied. Whole shards are copied only until the cache proves too small for them."""

    def __init__(self, root: Location, cache: Cache) -> None:
        self._root, self._cache = root, cache
        self._is_thrashing = False
        self._has_warned_of_memory = False
        self._shards: set[Checksum] = set()
        self._indexes: set[Checksum] = set()

    def __getstate__(self) -> dict[str, Any]:
        """What was learned about the limit holds on any machine, but what was copied does not."""
        return vars(self) | {"_shards": set(), "_indexes": set()}

    @property
    def of_shards(self) -> bool:
        """Whether training reads from copies. The hub allows too few requests for one for each row."""
        return (self._cache.holds_shards or self._root.scheme == "hf") and not self._is_thrashing

    def expect_random_reads(self, size: int) -> None:
        """Give up on copies at once, if shards of this many bytes cannot all be in the cache."""
        if self.of_shards and not self._cache.has_room_for(size):
            self._give_up(f"rows are read at random from {size:,} bytes of shards")

    def shard(self, location: Location, checksum: Checksum) -> Any:
        """Map a copy of a shard's tokens or masks, unless this process would download it a second time."""
        file = CachedFile.copy_of(location, checksum)
        if (buffer := self._cache.find(file)) is None:
            if checksum in self._shards and self._cache.limit is not None:
                self._give_up("a shard was evicted and is needed again")
            if self._is_thrashing:
                raise ThrashingError
            buffer = self._cache.map(file)
        self._shards.add(checksum)
        return buffer

    def index(self, location: Location, checksum: Checksum) -> Any:
        """Map a copy of an index. If the cache cannot keep it, return it as bytes for the caller to keep."""
        file = CachedFile.copy_of(location, checksum)
        if checksum in self._indexes and not self._cache.has_room_for(sum(c.size for c in [*self._indexes])):
            return self._in_memory(file, "they exceed `cache_limit`", "Raise that limit")
        self._indexes.add(checksum)
        try:
            return self._cache.map(file)
        except StoreError:
            raise
        except OSError as error:
            return self._in_memory(file, str(error), "Set XDG_CACHE_HOME to a folder that can be written")

    def discard_damaged(self, checksums: Iterable[Checksum]) -> bool:
        """Delete the copies of these files that are damaged. Return whether there was one."""
        has_found = False
        for checksum in checksums:
            file = CachedFile.copy_of(self._root, checksum)
            if (copy := self._cache.find(file)) is not None and not checksum.fits(copy):
                self._cache.discard(file)
                has_found = True
        return has_found

    def _in_memory(self, file: CachedFile, cause: str, remedy: str) -> bytes:
        data = b"".join(file.contents())
        has_warned, self._has_warned_of_memory = self._has_warned_of_memory, True
        if not has_warned:
            warn(
                f"the indexes of {self._root} cannot be kept in {self._cache.folder} ({cause}), so each "
                f"process holds them in its memory, at 20 bytes for each document. {remedy}."
            )
        return data

    def _give_up(self, cause: str) -> None:
        has_warned, self._is_thrashing = self._is_thrashing, True
        if not has_warned:
            warn(
                f"the cache of {self._root} thrashes: {cause}, and `cache_limit` is "
                f"{self._cache.limit:,.0f}. From now on only the rows are fetched. Raise the limit to hold "
                "the corpus, or load it without `cache_dir` and `cache_limit`."
            )
