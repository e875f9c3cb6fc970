"""`export` and `pack`."""

import warnings
from collections.abc import Callable
from typing import Any

import msgspec

from rayprep.arguments import public
from rayprep.commands.export import ExportOptions, ExportResuming
from rayprep.commands.export.custom import CustomWriter
from rayprep.commands.export.datatrove import DatatroveWriter
from rayprep.commands.export.job import ExportJob
from rayprep.commands.export.llmc import LlmcWriter
from rayprep.commands.export.megatron import MegatronWriter
from rayprep.commands.export.olmo import OlmoWriter
from rayprep.commands.export.parquet import PackedWriter, ParquetWriter
from rayprep.commands.export.writer import Writer
from rayprep.corpus.reader import Corpus, CorpusLike, load, stored_corpus
from rayprep.errors import require, warn
from rayprep.exports import Datatrove, Export, Llmc, Megatron, Olmo, Parquet
from rayprep.options import (
    Ignore,
    Output,
    ResumeOptions,
    RunOptions,
    field_names,
)
from rayprep.packing.options import PackingOptions, RowFormat
from rayprep.storage import Location, storage_errors
from rayprep.training.dataset import PackedDataset
from rayprep.work.driver import run_job
from rayprep.work.progress import Progress, displayed
from rayprep.work.running import Runners

WRITERS: dict[type[Export], Callable[..., Writer]] = {
    Parquet: ParquetWriter,
    Datatrove: DatatroveWriter,
    Megatron: MegatronWriter,
    Llmc: LlmcWriter,
    Olmo: OlmoWriter,
}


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
    root, to = Location.of_output(output), options.export()
    with storage_errors():
        ignore = field_names("ignore", options.ignore)
        writer = WRITERS.get(type(to), CustomWriter)(to, stored_corpus(corpus), root, ignore)
    return _write(writer, resume.overwrite, run) | {"to": writer.settings["to"]}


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
    writer = PackedWriter(stored_corpus(corpus), Location.of_output(output), rows)
    summary = _write(writer, resume.overwrite, run) | msgspec.structs.asdict(rows.stats)
    return summary | {"num_documents": len(corpus), "seq_len": rows.seq_len}


def _write(writer: Writer, overwrite: bool, run: RunOptions) -> dict[str, Any]:
    require(writer.root != writer.corpus.root, "an export needs a folder of its own, not the corpus's")
    resume = ResumeOptions(overwrite=overwrite, prune=True)  # An export follows its corpus when that shrinks.
    with storage_errors(), Runners(run) as runners, displayed(Progress("writing"), run.progress) as state:
        shards, _ = run_job(ExportJob(writer), writer.root, resume, runners.open, state)
        read_with = writer.read_with()
    total = writer.corpus.manifest.total.summary()
    messages = [*writer.corpus.warnings, *writer.warnings()]
    warn(*messages)
    return {
        "output": writer.root.uri,
        "num_shards": len(shards),
        "num_documents": sum(shard.num_documents for shard in shards),
        "num_tokens": sum(shard.num_tokens for shard in shards),
        **{key: total[key] for key in ("num_empty", "num_skipped", "num_dropped", "dropped")},
        "runner": runners.name,
        "read_with": read_with,
        "warnings": messages,
    }
