"""What the formats of pre-training share: they hold ids, and nothing else."""

from collections.abc import Iterator
from contextlib import nullcontext

from rayprep.corpus.kept_reader import parquet_writer
from rayprep.corpus.manifest import KEPT
from rayprep.corpus.scanner import CorpusScanner
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Documents


def masks_refusal(trainer: str) -> str:
    return (
        f"this is fine-tuning data, and {trainer} reads no loss masks, so it would train on the prompts too; "
        "use rayprep export --to parquet"
    )


def documents_with_tokens(source: CorpusScanner, span: range, drafts: ShardDrafts) -> Iterator[Documents]:
    """The span without its empty documents. Kept columns go to a file beside the ids, row for row."""
    schema = source.kept_schema
    with nullcontext() if schema is None else parquet_writer(drafts[KEPT], schema) as writer:
        for documents, kept in source.blocks(span):
            has_tokens = documents.lengths > 0
            if writer and has_tokens.any():
                writer.write_table(kept.filter(has_tokens))
            yield Documents(documents.ids, documents.lengths[has_tokens])
