"""The table of export formats."""

from collections.abc import Callable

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
EVEN_FORMATS = ("megatron", "llmc", "olmo")


def export_of(
    corpus: StoredCorpus,
    root: Location,
    *,
    to: ExportFormat,
    shard_tokens: int | None = None,
    tokenizer_name: str | None = None,
) -> Export:
    """Set up an export to `root`. What its format cannot hold is refused here, before anything is written."""
    require(
        shard_tokens is None or to in EVEN_FORMATS,
        f'`shard_tokens` is only for `to="megatron"`, llmc and olmo; {to} keeps the shards as they are',
    )
    if to == "datatrove":
        return FORMATS[to](corpus, root, tokenizer_name)
    require(tokenizer_name is None, f'`tokenizer_name` is only for `to="datatrove"`; {to} names no tokenizer')
    if shard_tokens is None:
        return FORMATS[to](corpus)
    return FORMATS[to](corpus, whole_number("shard_tokens", shard_tokens, minimum=1))
