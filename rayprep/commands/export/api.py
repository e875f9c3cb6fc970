"""`export` and `pack`."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import msgspec

from rayprep.arguments import public
from rayprep.commands.export import ExportFormat, ExportOptions, ExportResuming
from rayprep.commands.export.datatrove import DatatroveExport
from rayprep.commands.export.export import Export, OutputShard
from rayprep.commands.export.llmc import LlmcExport
from rayprep.commands.export.megatron import MegatronExport
from rayprep.commands.export.olmo import OlmoExport
from rayprep.commands.export.parquet import TRAINERS_COLUMNS, PackedExport, ParquetExport
from rayprep.corpus.folder import DONE, JobRecord, OutputFolder, Receipt
from rayprep.corpus.manifest import MANIFEST, ShardEntry, Versioned, to_json
from rayprep.corpus.reader import Corpus, CorpusLike, load, stored_corpus
from rayprep.corpus.splits import require_unmixed
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.errors import require, warn, whole_number
from rayprep.options import (
    Ignore,
    Output,
    ResumeOptions,
    RunOptions,
    field_names,
    ignored_names,
)
from rayprep.packing.options import PackingOptions, RowFormat
from rayprep.storage import Location, storage_errors
from rayprep.training.dataset import PackedDataset
from rayprep.work.driver import Job, Phase, run_job
from rayprep.work.progress import Progress, displayed
from rayprep.work.publishing import Outcome, TaskWriter
from rayprep.work.runner import SMALL_EXPORT_BYTES, Report
from rayprep.work.running import Runners
from rayprep.work.tasks import TASK_OVERHEAD_BYTES, Task

# MERGED exports/formats
# The table of export formats.

FORMATS: dict[ExportFormat, Callable[..., Export]] = {
    "parquet": ParquetExport,
    "datatrove": DatatroveExport,
    "megatron": MegatronExport,
    "llmc": LlmcExport,
    "olmo": OlmoExport,
}


def export_of(
    corpus: StoredCorpus,
    root: Location,
    *,
    to: ExportFormat,
    shard_tokens: int | None = None,
    tokenizer_name: str | None = None,
    ignore: Collection[str] = (),
) -> Export:
    """Set up an export to `root`. What its format cannot hold is refused here, before anything is written."""
    options: dict[str, Any] = {}
    if shard_tokens is not None:
        require(
            to != "parquet", '`shard_tokens` is not for `to="parquet"`, which keeps the shards as they are'
        )
        options["shard_tokens"] = whole_number("shard_tokens", shard_tokens, minimum=1)
    if to == "datatrove":
        return DatatroveExport(corpus, root, tokenizer_name, **options)
    require(tokenizer_name is None, f'`tokenizer_name` is only for `to="datatrove"`; {to} names no tokenizer')
    return ParquetExport(corpus, ignore) if to == "parquet" else FORMATS[to](corpus, **options)


# MERGED work/exporting
# The job of `export` and `pack`.


class ExportManifest(Versioned, frozen=True, kw_only=True):
    """This is stored among rayprep's own files, out of the way of the tools that read the folder."""

    shards: list[ShardEntry]


@dataclass(frozen=True)
class ExportWriter(TaskWriter):
    export: Export
    shards: list[OutputShard]

    def needs(self, task: Task) -> list[str]:
        return [(self.export.corpus.root / MANIFEST).uri]

    def write(self, task: Task, drafts: ShardDrafts, report: Report) -> Outcome:
        tally = self.export.write(self.shards[task.number], drafts)
        report(task.size, tally.num_tokens)
        return Outcome(Receipt(name=task.output_name, tally=tally))


class ExportJob(Job):
    def __init__(self, export: Export) -> None:
        self._export = export
        self._other_files = export.other_files()
        self._shards = export.output_shards()
        self.outputs = [Task(it.name, it.size, n, it.name, it.revision) for n, it in enumerate(self._shards)]
        self.record = JobRecord(
            settings=export.settings,
            shards=[output.name for output in self.outputs],
            suffixes=list(export.suffixes),
            files=[DONE, *sorted(self._other_files)],
        )

    def phases(self, unfinished: list[Task], cpus: int) -> list[Phase]:
        return [Phase("writing", ExportWriter(self._export, self._shards), unfinished)]

    def is_small(self, unfinished: list[Task]) -> bool:
        return sum(TASK_OVERHEAD_BYTES + output.size for output in unfinished) <= SMALL_EXPORT_BYTES

    def finish(self, folder: OutputFolder, shards: list[ShardEntry]) -> None:
        for name, data in self._other_files.items():
            folder.publish(name, data)
        folder.publish_last(DONE, to_json(ExportManifest(shards=shards)))


@public
def export(
    corpus: CorpusLike, output: Output, *, options: ExportOptions, resume: ExportResuming, run: RunOptions
) -> dict[str, Any]:
    """Write a corpus in another trainer's format, and return the summary that `--json` prints.

    The same call, made again, resumes. The summary's "read_with" has the settings that the trainer needs.

    Raises:
        DamagedCorpusError: A shard of the corpus does not match its checksums.

    Example:
        >>> rayprep.export("tokens", "tokens-parquet", to="parquet")["num_shards"]
        3
    """
    root, to = Location.of_output(output), options.to
    with storage_errors():
        stored, ignore = stored_corpus(corpus), field_names("ignore", options.ignore)
        splits = ignored_names([name for name in ignore if to != "parquet" or name not in TRAINERS_COLUMNS])
        if (
            to != "parquet" or stored.manifest.sources
        ):  # Only Parquet keeps shards apart, and a blend mixed them.
            require_unmixed([stored], splits)
        exported = export_of(
            stored,
            root,
            to=to,
            shard_tokens=options.shard_tokens,
            tokenizer_name=options.tokenizer_name,
            ignore=ignore,
        )
    summary = _write(exported, root, resume.overwrite, run) | {"to": to}
    warn(*summary["warnings"])
    return summary


@public
def pack(
    corpus: CorpusLike,
    output: Output,
    *,
    packing: PackingOptions,
    row_format: RowFormat,
    ignore: Ignore = None,
    resume: ExportResuming,
    run: RunOptions,
) -> dict[str, Any]:
    """Write the rows of a `PackedDataset` as Parquet, and return the summary that `--json` prints.

    The same call, made again, resumes.

    Raises:
        DamagedCorpusError: A shard of the corpus does not match its checksums.

    Example:
        >>> rayprep.pack("tokens", "packed", seq_len=2048)["truncated_tokens"]
        0
    """
    corpus = corpus if isinstance(corpus, Corpus) else load(corpus)
    shape = {"reset_positions": row_format.reset_positions, "segment_ids": row_format.segment_ids}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # They are raised with the summary.
        rows = PackedDataset(corpus, **vars(packing), **shape, ignore=ignore)  # type: ignore[arg-type]
    require(len(rows), " ".join(["there are no tokens to pack", *(f"({text})" for text in rows._warnings)]))
    summary = _write(
        PackedExport(stored_corpus(corpus), rows), Location.of_output(output), resume.overwrite, run
    )
    warn(*summary["warnings"])
    return (
        summary | msgspec.structs.asdict(rows.stats) | {"num_documents": len(corpus), "seq_len": rows.seq_len}
    )


def _write(export: Export, root: Location, overwrite: bool, run: RunOptions) -> dict[str, Any]:
    require(root != export.corpus.root, "an export needs a folder of its own, not the corpus's")
    resume = ResumeOptions(overwrite=overwrite, prune=True)  # An export follows its corpus when that shrinks.
    with storage_errors(), Runners(run) as runners, displayed(Progress("writing"), run.progress) as state:
        shards, _ = run_job(ExportJob(export), root, resume, runners.open, state)
        read_with = export.read_with(root)
    total = export.corpus.manifest.total.summary()
    return {
        "output": root.uri,
        "num_shards": len(shards),
        "num_documents": sum(shard.num_documents for shard in shards),
        "num_tokens": sum(shard.num_tokens for shard in shards),
        **{key: total[key] for key in ("num_empty", "num_skipped", "num_dropped", "dropped")},
        "runner": runners.name,
        "read_with": read_with,
        "warnings": [*export.corpus.warnings, *export.warnings()],
    }
