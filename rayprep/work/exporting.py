"""The job that writes an export, piece by piece, and resumes as the main job does."""

from dataclasses import dataclass

from rayprep.corpus.folder import DONE, JobRecord, OutputFolder, Receipt
from rayprep.corpus.manifest import MANIFEST, ShardEntry
from rayprep.corpus.reader import Corpus
from rayprep.corpus.versioned import Versioned, to_json
from rayprep.corpus.writer import ShardDrafts
from rayprep.errors import require
from rayprep.exports.export import Export, OutputShard
from rayprep.options import ResumeOptions
from rayprep.work.planning import largest_first, total_size
from rayprep.work.progress import Progress
from rayprep.work.resume import claim
from rayprep.work.runner import Report
from rayprep.work.storing import Destination
from rayprep.work.tokenizing import OpenRunner


class Done(Versioned, frozen=True, kw_only=True):
    """An export's manifest. It stays out of the way of the tools that read the folder."""

    shards: list[ShardEntry]


@dataclass(frozen=True)
class ExportWorker:
    export: Export
    source: str
    destination: Destination

    def needs(self, task: OutputShard) -> list[str]:
        return [self.source, self.destination.marker]

    def __call__(self, task: OutputShard, report: Report) -> ShardEntry:
        folder = self.destination.folder
        with ShardDrafts(folder, task.name) as drafts:
            tally = self.export.write(task, drafts)
            files = drafts.publish()
        digest = self.destination.settings_digest
        receipt = Receipt(
            name=task.name, revision=task.revision, settings_digest=digest, files=files, tally=tally
        )
        folder.write_receipt(receipt)
        report(task.size, tally.num_tokens)
        return receipt.entry


def write_export(
    corpus: Corpus,
    export: Export,
    folder: OutputFolder,
    overwrite: bool,
    open_runner: OpenRunner,
    progress: Progress,
) -> list[ShardEntry]:
    require(folder.root != corpus._root, "an export needs a folder of its own, not the corpus's")
    pieces = export.pieces()
    job = JobRecord(
        settings=export.settings,
        shards=[piece.name for piece in pieces],
        suffixes=list(export.suffixes),
        files=[DONE],
    )
    # An export mirrors its corpus, so it follows when that shrinks.
    with claim(folder, job, ResumeOptions(overwrite=overwrite, prune=True)) as claimed:
        done = {r.name: r.entry for r in claimed.finished({piece.name: piece.revision for piece in pieces})}
        todo = largest_first(piece for piece in pieces if piece.name not in done)
        if todo:
            progress.total_bytes = total_size(todo)
            with open_runner() as runner:
                destination = claimed.begin(piece.name for piece in todo)
                worker = ExportWorker(export, (corpus._root / MANIFEST).uri, destination)
                done |= {entry.name: entry for entry in runner.run(worker, todo, progress)}
        else:
            claimed.begin([])
        entries = [done[piece.name] for piece in pieces]
        claimed.confirm(entries)
        folder.publish(DONE, to_json(Done(shards=entries)))
    return entries
