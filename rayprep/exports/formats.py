"""The table of export formats."""

from collections.abc import Callable

from rayprep.corpus.stored import StoredCorpus
from rayprep.errors import require, whole_number
from rayprep.exports.datatrove import DatatroveExport
from rayprep.exports.export import Export
from rayprep.exports.megatron import MegatronExport
from rayprep.exports.parquet import ParquetExport
from rayprep.options import ExportFormat

FORMATS: dict[ExportFormat, Callable[[StoredCorpus], Export]] = {
    "parquet": ParquetExport,
    "datatrove": DatatroveExport,
    "megatron": MegatronExport,
}


def export_of(corpus: StoredCorpus, *, to: ExportFormat, shard_tokens: int | None) -> Export:
    """Set up an export. What its format cannot hold is refused here, before anything is written."""
    if shard_tokens is None:
        return FORMATS[to](corpus)
    require(
        to == "megatron", f'`shard_tokens` is only for `to="megatron"`; {to} keeps the shards as they are'
    )
    return MegatronExport(corpus, whole_number("shard_tokens", shard_tokens, minimum=1))
