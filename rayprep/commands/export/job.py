"""The job of `export` and `pack`: one task for each output shard of a writer."""

import functools

from rayprep.commands.export.writer import OutputShard, Writer
from rayprep.corpus.folder import DONE, JobRecord, OutputFolder, Receipt
from rayprep.corpus.manifest import ShardEntry, Versioned, to_json
from rayprep.corpus.writer import ShardDrafts
from rayprep.work.driver import Job, Phase
from rayprep.work.exchange import CallingWriter
from rayprep.work.publishing import Outcome
from rayprep.work.runner import SMALL_EXPORT_BYTES, Report
from rayprep.work.tasks import TASK_OVERHEAD_BYTES, Task


class _ExportManifest(Versioned, frozen=True, kw_only=True):
    """This is stored among rayprep's own files, out of the way of the tools that read the folder."""

    shards: list[ShardEntry]


class ExportJob(Job):
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._other_files = writer.other_files()
        self._shards = writer.output_shards()
        self.outputs = [Task(it.name, it.size, n, it.name, it.revision) for n, it in enumerate(self._shards)]
        self.record = JobRecord(
            settings=writer.settings,
            shards=[output.name for output in self.outputs],
            suffixes=list(writer.suffixes),
            files=[DONE, *sorted(self._other_files)],
        )

    def phases(self, unfinished: list[Task], cpus: int) -> list[Phase]:
        write = functools.partial(_write_shard, self._writer, self._shards)
        return [Phase("writing", CallingWriter([self._writer.corpus], write), unfinished)]

    def is_small(self, unfinished: list[Task]) -> bool:
        return sum(TASK_OVERHEAD_BYTES + output.size for output in unfinished) <= SMALL_EXPORT_BYTES

    def finish(self, folder: OutputFolder, shards: list[ShardEntry]) -> None:
        for name, data in self._other_files.items():
            folder.publish(name, data)
        folder.publish_last(DONE, to_json(_ExportManifest(shards=shards)))


def _write_shard(
    writer: Writer, shards: list[OutputShard], task: Task, drafts: ShardDrafts, report: Report
) -> Outcome:
    tally = writer.write(shards[task.number], drafts)
    report(task.size, tally.num_tokens)
    return Outcome(Receipt(name=task.output_name, tally=tally))
