"""Stored corpora of chosen ids, for tests that need no tokenizer."""

import json
from unittest.mock import patch

import numpy as np

import rayprep
from rayprep.corpus.manifest import ShardEntry
from rayprep.corpus.writer import Layout, ShardDrafts, ShardWriter, finish_corpus
from rayprep.documents import Documents, Kind, Tally, TokenizerInfo
from rayprep.storage import Location
from rayprep.work.hold import held
from rayprep.work.progress import Progress


def flat(rows, dtype):
    return np.concatenate([np.asarray(row, dtype) for row in [[], *rows]])


def write_corpus(
    path,
    shards,
    *,
    masks=None,
    names=None,
    vocab_size=50_000,
    pad_id=0,
    tokenizer="made-up",
    is_released=False,
):
    """`shards`, and `masks` if given, hold a list of documents for each shard. Even a tiny one gets pages."""
    info = TokenizerInfo(tokenizer, tokenizer, vocab_size, (), (), None, pad_id, {})
    entries, per_id = [], np.zeros(vocab_size, np.int64)
    with held(Location.of(path), Progress()) as folder:
        for number, rows in enumerate(shards):
            name = names[number] if names else f"part-{number:05}"
            lengths = np.array([len(row) for row in rows], np.int64)
            documents = Documents(flat(rows, np.int64), lengths, masks and flat(masks[number], np.uint8))
            with (
                ShardDrafts(folder, name, with_pages=True) as drafts,
                patch("rayprep.corpus.writer.UNPAGED_BYTES", 0),
            ):
                writer = ShardWriter(drafts, Layout(info.dtype, masks is not None))
                writer.write(documents)
                writer.finish()
                tally = Tally(
                    num_documents=len(rows),
                    num_tokens=len(documents.ids),
                    num_empty=int((lengths == 0).sum()),
                    num_supervised_tokens=int(documents.mask.sum()) if masks else 0,
                )
                entries.append(ShardEntry(name, tally, drafts.publish()))
            np.add.at(per_id, documents.ids, 1)
        kind = Kind.CHAT if masks else Kind.TEXT
        finish_corpus(
            folder, entries, per_id, kind=kind, settings={}, tokenizer=info, tokenizer_files={}, warnings=[]
        )
    if is_released:
        manifest = json.loads((path / "manifest.json").read_text())
        del manifest["draws"]
        (path / "manifest.json").write_text(json.dumps(manifest))
    return rayprep.load(path)
