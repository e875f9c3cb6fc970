"""The table of export formats."""

from collections.abc import Callable, Collection
from typing import Any

from rayprep.corpus.stored import StoredCorpus
from rayprep.errors import require, whole_number
from rayprep.exports.datatrove import DatatroveExport
from rayprep.exports.export import Export
from rayprep.exports.llmc import LlmcExport
from rayprep.exports.megatron import MegatronExport
from rayprep.exports.olmo import OlmoExport
from rayprep.exports.parquet import ParquetExport
from rayprep.options import ExportFormat
from rayprep.storage import Location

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
