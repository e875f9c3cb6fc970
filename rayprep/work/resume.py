"""The rules of resuming: when a run is refused, which shards are already done, and which files must go."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Self

from rayprep.corpus.folder import (
    JOB,
    RECEIPT,
    JobRecord,
    OutputFolder,
    Receipt,
    folders_of,
    is_intermediate,
    read_receipt,
    receipt_path,
)
from rayprep.corpus.manifest import ShardEntry
from rayprep.corpus.versioned import to_json
from rayprep.errors import RayprepError, require
from rayprep.options import ResumeOptions
from rayprep.storage import STATE, DamagedFileError, concurrently, digest
from rayprep.terminal import some
from rayprep.work.progress import Progress


class ResumeState:
    """Compares this run with what the output folder holds. Nothing in the folder changes before `begin`."""

    def __init__(self, folder: OutputFolder, job: JobRecord, options: ResumeOptions) -> None:
        self.folder = folder
        self._job = job
        self._options = options
        self._has_begun = False
        self.settings_digest = digest(job.settings)
        _refuse_clashes(job)
        self._sizes = folder.sizes()
        self._previous = folder.read_job()
        self._refuse_others_files()
        if self._previous and not options.overwrite:
            self._refuse_other_settings(self._previous)
            self._refuse_shrinking(self._previous)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure and self._has_begun:
            with suppress(OSError, RayprepError):  # The first failure is the one to report.
                self._abort_uploads(self._job)

    def finished(self, revisions: dict[str, str | None]) -> Iterator[Receipt]:
        """Yield the receipt of each of these outputs that is finished, and was made from this revision."""
        if self._options.overwrite:
            return
        names = (
            name for name, revision in revisions.items() if revision and receipt_path(name) in self._sizes
        )
        yield from filter(None, concurrently(lambda name: self._valid(name, revisions[name]), names))

    def begin(self, unfinished: list[str], progress: Progress) -> None:
        """Delete whatever this run will not keep, and record the job."""
        self._has_begun = True
        if self._previous and (stale := self._stale(self._previous, unfinished)):
            self._abort_uploads(self._previous)
            self._delete([name for name in stale if name in self._sizes], self._previous, progress)
        self.folder.publish(JOB, to_json(self._job))

    def confirm(self, shards: Iterable[ShardEntry]) -> None:
        """Before the manifest is written, check that every file is here and has the size that was written."""
        sizes = self.folder.sizes()
        wrong = [shard.name for shard in shards if not _has_sizes(shard, sizes)]
        require(not wrong, f"the files of {some(wrong)} changed during the run; run again to redo them")
        list(self.folder.delete(list(filter(is_intermediate, sizes))))

    def _stale(self, previous: JobRecord, unfinished: list[str]) -> list[str]:
        if self._options.overwrite:
            return [*previous.all_files(), *filter(is_intermediate, self._sizes)]
        if previous == self._job and not unfinished:
            return []  # No shard changes, so anyone who trains on the corpus keeps its manifest.
        removed = set(previous.shards) - set(self._job.shards)
        return [*previous.files, *previous.shard_files([*removed, *unfinished])]

    def _delete(self, names: list[str], previous: JobRecord, progress: Progress) -> None:
        """Delete the manifest first and the receipts next, so that neither outlives a file that it names."""

        def turn(name: str) -> int:
            return 0 if name == previous.files[0] else 1 if name.endswith(RECEIPT) else 2

        names = sorted(set(names), key=turn)
        progress.start("deleting old files", sum(self._sizes[name] for name in names))
        for _, group in itertools.groupby(names, turn):
            for name in self.folder.delete(list(group)):
                progress.advance(self._sizes.pop(name), 0)

    def _abort_uploads(self, job: JobRecord) -> None:
        if not (root := self.folder.root).is_local:
            self.folder.marker.confirm()
            ours = set(job.all_files())
            root.object_store.abort_uploads(root.uri, lambda name: name in ours or is_intermediate(name))

    def _valid(self, name: str, revision: str | None) -> Receipt | None:
        receipt = read_receipt(self.folder.root, name)
        if receipt is None or (receipt.revision, receipt.settings_digest) != (revision, self.settings_digest):
            return None
        try:
            for suffix, checksum in receipt.files.items() if self._options.repair else ():
                checksum.check(self.folder.root / (name + suffix))
        except (DamagedFileError, FileNotFoundError):
            return None
        return receipt if _has_sizes(receipt.entry, self._sizes) else None

    def _refuse_others_files(self) -> None:
        root = self.folder.root
        if self._previous is None:
            others = [name for name in self._sizes if not name.startswith((".", f"{STATE}/"))]
            problem = f"{root} already holds other files ({some(sorted(others), 3)})"
        else:
            ours = set(self._previous.all_files())
            others = [name for name in self._job.all_files() if name in self._sizes and name not in ours]
            others = [name for name in others if not name.startswith(f"{STATE}/")]
            problem = f"{root} holds files that rayprep did not write and would replace ({some(others, 3)})"
        require(not others, f"{problem}; move them, or choose another output folder")

    def _refuse_other_settings(self, previous: JobRecord) -> None:
        def shown(job: JobRecord, name: str) -> str:
            value = job.settings.get(name)
            return f"{job.labels[name]} ({value})" if name in job.labels else repr(value)

        differences = [
            f"  {name.replace('_', ' ')}: {shown(previous, name)} there, {shown(self._job, name)} now"
            for name in previous.settings | self._job.settings
            if previous.settings.get(name) != self._job.settings.get(name)
        ]
        # If the earlier run finished nothing, there is nothing to protect, and this run starts again.
        if differences and any(name == previous.files[0] or name.endswith(RECEIPT) for name in self._sizes):
            require(
                previous.files[0] == self._job.files[0],
                f"{self.folder.root} holds another command's output; choose another output folder",
            )
            raise RayprepError(
                "\n".join([f"{self.folder.root} was made with other settings:", *differences])
                + "\nChoose another output folder, or pass `overwrite=True` to replace it."
            )
        if differences:
            self._options = ResumeOptions(overwrite=True)

    def _refuse_shrinking(self, previous: JobRecord) -> None:
        missing = sorted(set(previous.shards) - set(self._job.shards))
        # Once the job was finished, its shards count even if their receipts are lost.
        if previous.files[0] not in self._sizes:
            missing = [name for name in missing if receipt_path(name) in self._sizes]
        require(
            self._options.prune or not missing,
            f"{self.folder.root} has shards whose inputs are now ignored or missing ({some(missing)}); "
            "check the inputs, or pass `prune=True` to delete those shards",
        )


def _refuse_clashes(job: JobRecord) -> None:
    clashes = sorted(folders_of(job.shards).intersection(job.all_files()))
    require(not clashes, f"{some(clashes)} would be both a file and a folder of the output; rename the input")


def _has_sizes(shard: ShardEntry, sizes: dict[str, int]) -> bool:
    return all(sizes.get(shard.name + suffix) == checksum.size for suffix, checksum in shard.files.items())
