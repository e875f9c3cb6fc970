"""The facts that `--json` prints and the summaries tell."""

import functools
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rayprep.analysis.spelled import spelled_special_tokens
from rayprep.corpus.reader import Corpus
from rayprep.documents import Tally, TokenizerInfo
from rayprep.exports.megatron import data_path


def token_facts(
    per_id: NDArray[np.int64], total: Tally, num_shards: int, tokenizer: TokenizerInfo, kind: str
) -> dict[str, Any]:
    is_text = kind == "text" and total.num_bytes > 0  # ids that came ready-made were spelled by no text
    return {
        **msgspec.structs.asdict(total),
        "num_shards": num_shards,
        "kind": kind,
        "tokenizer": tokenizer.name,
        "eos_token": None if kind == "chat" else tokenizer.eos_token,
        "vocab_size": tokenizer.vocab_size,
        "num_ids_used": int(np.count_nonzero(per_id)),
        "special_tokens_in_text": spelled_special_tokens(per_id, total, tokenizer) if is_text else {},
    }


def total_facts(corpus: Corpus) -> dict[str, Any]:
    return {**msgspec.structs.asdict(corpus._manifest.total), "num_shards": len(corpus.shards)}


def corpus_facts(corpus: Corpus) -> dict[str, Any]:
    manifest = corpus._manifest
    prefixes, obstacle = data_path(corpus)
    return {
        **token_facts(
            corpus.counts.per_id, manifest.total, len(corpus.shards), manifest.tokenizer, manifest.kind
        ),
        "path": corpus.path,
        "format_version": manifest.format_version,
        "dtype": manifest.dtype,
        "shards": [{"name": shard.name, **msgspec.structs.asdict(shard.tally)} for shard in corpus.shards],
        "megatron_data_path": prefixes,
        "megatron_obstacle": obstacle,
    }


def document_facts(corpus: Corpus, index: int) -> dict[str, Any]:
    ids, mask = corpus[index].tolist(), corpus.mask(index)
    decode = functools.partial(corpus._load_tokenizer().decode, clean_up_tokenization_spaces=False)
    facts = {"index": index, "shard": corpus._locate(index)[0].name, "ids": ids, "text": decode(ids)}
    if corpus._manifest.has_masks:
        bounds = [0, *(np.flatnonzero(np.diff(mask)) + 1).tolist(), len(ids)] if ids else []
        facts["mask"] = mask.tolist()
        facts["spans"] = [
            {"text": decode(ids[start:end]), "supervised": bool(mask[start])}
            for start, end in pairwise(bounds)
        ]
    return facts
