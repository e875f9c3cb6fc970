"""What the formats of flat ids share. They hold no empty documents, and most hold no masks."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from rayprep.corpus.manifest import KEPT, TOKENIZER
from rayprep.corpus.scanner import CorpusScanner
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Documents
from rayprep.exports.export import kept_rows, parquet_writer


def masks_refusal(trainer: str) -> str:
    return (
        f"this is fine-tuning data, and {trainer} reads no loss masks, so it would train on the prompts too; "
        "use rayprep export --to parquet"
    )


def documents_with_tokens(scanner: CorpusScanner, span: range, drafts: ShardDrafts) -> Iterator[Documents]:
    """Yield the span's documents that have tokens. Kept columns go to a file beside the ids."""
    schema = scanner.kept_schema
    with nullcontext() if schema is None else parquet_writer(drafts[KEPT], schema) as writer:
        for chunk in scanner.chunks(span):
            documents = chunk.documents
            has_tokens = documents.lengths > 0
            if writer and has_tokens.any():
                writer.write_table(kept_rows(chunk))
            yield Documents(documents.ids, documents.lengths[has_tokens], documents.mask)


def eos_id(corpus: StoredCorpus) -> int | None:
    """Return the id that was added to end each document, or else that of the tokenizer's EOS."""
    info = corpus.manifest.tokenizer
    if info.suffix:
        return info.suffix[-1]
    return info.special_tokens.get(str(tokenizer_config(corpus).get("eos_token")))


def tokenizer_config(corpus: StoredCorpus) -> dict[str, Any]:
    """Read the config of the corpus's tokenizer, which is much quicker than loading the tokenizer."""
    name = f"{TOKENIZER}/tokenizer_config.json"
    return json.loads(corpus.read(name)) if name in corpus.manifest.files else {}
