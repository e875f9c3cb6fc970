"""`export` and `pack`."""

from typing import Any

import msgspec

from rayprep.api.running import RunOptions
from rayprep.corpus.folder import OutputFolder
from rayprep.corpus.reader import Corpus, as_corpus
from rayprep.errors import require
from rayprep.exports.export import Export
from rayprep.exports.formats import export_of
from rayprep.exports.packed import PackedExport
from rayprep.options import PathLike
from rayprep.storage import Location, storage_errors
from rayprep.training.dataset import PackedDataset
from rayprep.work.exporting import write_export
from rayprep.work.progress import Progress, displayed


@storage_errors()
def export(
    corpus: Corpus | PathLike,
    output: PathLike,
    *,
    to: str,
    shard_tokens: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
    verbose: bool = False,
) -> dict[str, Any]:
    """Write a corpus as "parquet", "datatrove" or "megatron". Called again, it resumes.

    Returns the facts that `--json` prints.
    """
    corpus, run = as_corpus(corpus), RunOptions(workers, address, verbose)
    exported = export_of(corpus, to=to, shard_tokens=shard_tokens)
    return _write(corpus, exported, Location.of(output), overwrite, run, progress) | {"to": to}


@storage_errors()
def pack(
    corpus: Corpus | PathLike,
    output: PathLike,
    *,
    seq_len: int,
    overwrite: bool = False,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
    verbose: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write the rows of `PackedDataset(corpus, seq_len=seq_len, **options)` as Parquet.

    Returns the facts that `--json` prints.
    """
    corpus, run = as_corpus(corpus), RunOptions(workers, address, verbose)
    rows = PackedDataset(corpus, seq_len=seq_len, **options)
    require(len(rows), "there are no tokens to pack")
    facts = _write(corpus, PackedExport(rows), Location.of(output), overwrite, run, progress)
    return (
        facts | msgspec.structs.asdict(rows.stats) | {"num_documents": len(corpus), "seq_len": rows.seq_len}
    )


def _write(
    corpus: Corpus, export: Export, root: Location, overwrite: bool, run: RunOptions, progress: bool
) -> dict[str, Any]:
    with displayed(Progress("writing"), progress) as state:
        shards = write_export(corpus, export, OutputFolder(root), overwrite, run.open_runner, state)
    return {
        "output": root.uri,
        "num_shards": len(shards),
        "num_documents": sum(shard.num_documents for shard in shards),
        "num_tokens": sum(shard.num_tokens for shard in shards),
        "num_empty": corpus._manifest.total.num_empty,
        "num_skipped": corpus._manifest.total.num_skipped,
    }
