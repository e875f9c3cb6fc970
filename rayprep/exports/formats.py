"""From the name of a format to its export."""

from rayprep.corpus.reader import Corpus
from rayprep.errors import require, whole_number
from rayprep.exports.datatrove import DatatroveExport
from rayprep.exports.export import Export
from rayprep.exports.megatron import SHARD_TOKENS, MegatronExport
from rayprep.exports.parquet import ParquetExport

FORMATS = ("parquet", "datatrove", "megatron")


def export_of(corpus: Corpus, *, to: str, shard_tokens: int | None) -> Export:
    """What the format cannot hold is refused here, before anything is written."""
    require(to in FORMATS, f'`to` must be parquet, datatrove or megatron, not "{to}"')
    if to == "megatron":
        limit = SHARD_TOKENS if shard_tokens is None else shard_tokens
        return MegatronExport(corpus, whole_number("shard_tokens", limit, minimum=1))
    require(
        shard_tokens is None, f'`shard_tokens` is only for `to="megatron"`; {to} keeps the shards as they are'
    )
    return ParquetExport(corpus) if to == "parquet" else DatatroveExport(corpus)
