"""The two main jobs, from a list of shards to their result."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from rayprep.corpus.finish import finish_corpus
from rayprep.corpus.folder import JobRecord, OutputFolder
from rayprep.corpus.manifest import COUNTS, MANIFEST, TOKENIZER
from rayprep.options import ResumeOptions
from rayprep.records.processor import ChunkProcessor
from rayprep.sources.shard import InputShard
from rayprep.work.joining import JoinTask, JoinWorker
from rayprep.work.planning import ShardTask, balanced_tasks, largest_first, total_size
from rayprep.work.progress import Progress
from rayprep.work.resume import ResumeState, claim
from rayprep.work.runner import Runner, SerialRunner
from rayprep.work.shard_worker import Outcome, ShardWorker
from rayprep.work.storing import Layout
from rayprep.work.totals import RunTotals

OpenRunner = Callable[[], AbstractContextManager[Runner]]

DRIVER_JOIN_BYTES = 4 << 30  # up to here, the driver is done before a second pool would have started


def count_shards(
    shards: Sequence[InputShard], processor: ChunkProcessor, open_runner: OpenRunner, progress: Progress
) -> RunTotals:
    totals = RunTotals(processor.spec.info.vocab_size)
    progress.total_bytes = total_size(shards)
    with open_runner() as runner:
        tasks = balanced_tasks(shards, runner.cpus, progress.total_bytes or 0)
        totals.add_all(runner.run(ShardWorker(processor), tasks, progress))
    return totals


def tokenize_shards(
    shards: Sequence[InputShard],
    processor: ChunkProcessor,
    tokenizer_files: dict[str, bytes],
    folder: OutputFolder,
    resume: ResumeOptions,
    open_runner: OpenRunner,
    progress: Progress,
) -> tuple[RunTotals, int]:
    """Write a corpus. Also returns how many shards an earlier run had finished."""
    info = processor.spec.info
    job = JobRecord(
        settings=processor.settings,
        shards=[shard.name for shard in shards],
        suffixes=Layout.of(processor).suffixes,
        files=[MANIFEST, COUNTS, *(f"{TOKENIZER}/{name}" for name in sorted(tokenizer_files))],
        labels={"tokenizer": info.name},
    )
    totals = RunTotals(info.vocab_size)
    with claim(folder, job, resume) as claimed:
        todo = [task.shard for task in _unfinished([*map(ShardTask, shards)], processor, claimed, totals)]
        if todo:
            with open_runner() as runner:
                tasks = balanced_tasks(todo, runner.cpus, total_size(shards) or 0)
                _write(todo, tasks, processor, claimed, totals, runner, progress)
        else:
            claimed.begin([])
        claimed.confirm(totals.entries.values())
        finish_corpus(
            folder,
            totals.entries.values(),
            totals.per_id,
            kind=processor.encoder.kind,
            settings=job.settings,
            tokenizer=info,
            tokenizer_files=tokenizer_files,
        )
    return totals, len(shards) - len(todo)


def _unfinished(
    tasks: list[ShardTask], processor: ChunkProcessor, claimed: ResumeState, totals: RunTotals
) -> list[ShardTask]:
    """Enter in the ledger what is done already, and return the rest."""
    left = {task.output_name: task for task in tasks}
    for receipt in claimed.finished({name: task.shard.revision for name, task in left.items()}):
        if processor.skip_bad or not receipt.tally.num_skipped:
            task = left.pop(receipt.name)
            totals.add(Outcome(task.name, task.part, receipt))
    return list(left.values())


def _write(
    shards: list[InputShard],
    tasks: list[ShardTask],
    processor: ChunkProcessor,
    claimed: ResumeState,
    totals: RunTotals,
    runner: Runner,
    progress: Progress,
) -> None:
    parts = sorted((task for task in tasks if task.part is not None), key=lambda task: task.part or 0)
    todo = [task for task in tasks if task.part is None] + _unfinished(parts, processor, claimed, totals)
    destination = claimed.begin(shard.name for shard in shards)
    worker = ShardWorker(processor, destination)
    progress.total_bytes = total_size(todo)
    totals.add_all(runner.run(worker, largest_first(todo), progress))

    part_names = defaultdict(list)
    for task in parts:
        part_names[task.name].append(task.output_name)
    joins = [JoinTask.of(shard, part_names[shard.name]) for shard in shards if shard.name in part_names]
    if len(joins) <= 1 or (total_size(joins) or 0) <= DRIVER_JOIN_BYTES:
        runner = SerialRunner()
    progress.status = "joining parts" if joins else ""
    joiner = JoinWorker(destination, Layout.of(processor), len(totals.per_id))
    for entry in runner.run(joiner, largest_first(joins), Progress()):
        totals.entries[entry.name] = entry
