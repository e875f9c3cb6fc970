"""The version of a corpus that was loaded, and the errors for files that are no longer those of it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import xxhash

from rayprep.corpus.folder import StagedFirst, staged
from rayprep.corpus.manifest import MANIFEST
from rayprep.errors import RayprepError, require
from rayprep.storage import DamagedFileError, Location, storage_errors
from rayprep.terminal import plural


class DamagedCorpusError(RayprepError):
    """A corpus is damaged. `problems` has the cause for each damaged shard or file, by name."""

    __module__ = "rayprep"

    def __init__(self, path: str, problems: dict[str, str]) -> None:
        super().__init__(path, problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(
            [
                f"{self.args[0]} is damaged, in {plural(len(self.problems), 'place')}:",
                *(f"  {name}: {cause}" for name, cause in self.problems.items()),
                "To rebuild only what is damaged, run the command that made it again with `repair=True`.",
            ]
        )


@contextmanager
def naming_damage(root: Location, name: str) -> Iterator[None]:
    """Report a missing or altered file as damage to the shard or file of this name."""
    with storage_errors():
        try:
            yield
        except FileNotFoundError as error:
            raise DamagedCorpusError(
                root.uri, {name: f"a file is missing: {error.filename or error}"}
            ) from None
        except DamagedFileError as error:
            raise DamagedCorpusError(root.uri, {name: str(error)}) from None


@dataclass(frozen=True)
class Snapshot:
    root: Location
    """The folder through which its files are found."""
    manifest_hash: int

    @classmethod
    def find(cls, folder: Location) -> tuple[Self, bytes] | None:
        """Return the folder's current version, with its manifest. See `folder.py` for the staged one."""
        # An update may be put in place between the first two looks.
        for name in MANIFEST, staged(MANIFEST), MANIFEST:
            with suppress(FileNotFoundError, NotADirectoryError):
                data = (folder / name).read()
                root = folder if name == MANIFEST else StagedFirst(folder.uri, folder.commit)
                return cls(root, xxhash.xxh3_64_intdigest(data)), data
        return None

    def reading(self, name: str) -> "_Reading":
        """Say why a file of this shard, or of this name, is missing or altered: an update, or damage."""
        return _Reading(self, name)


class _Reading(NamedTuple):
    """A generator's context would take longer to enter than a short read takes."""

    snapshot: Snapshot
    name: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if not isinstance(error, OSError | DamagedFileError):
            return
        root = self.snapshot.root
        if isinstance(error, FileNotFoundError | DamagedFileError):
            found = Snapshot.find(Location(root.uri, root.commit))
            require(
                found and found[0].manifest_hash == self.snapshot.manifest_hash,
                f"{root} was written again or removed after it was loaded, and {self.name} has changed; "
                "load it again. To keep training on a corpus, write its next version to another folder",
            )
        with naming_damage(root, self.name):
            raise error
