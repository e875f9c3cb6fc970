"""These helpers store corpora with `rayprep.tokenize`, so that each has a real tokenizer."""

import json

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import rayprep
from rayprep.documents import Tally

WORDS = {"<eos>": 0, "one": 1, "two": 2, "three": 3, "<unk>": 4}


def word_tokenizer(words=WORDS):
    """Make a tokenizer that knows only these words. It loads much faster than one from the hub."""
    backend = Tokenizer(models.WordLevel(words, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>", unk_token="<unk>")


def numbered_words(size):
    return WORDS | {f"w{id_}": id_ for id_ in range(len(WORDS), size)}


def counts_of(ids, tokenizer):
    return rayprep.TokenCounts(np.bincount(ids, minlength=len(tokenizer)), Tally(), lambda: tokenizer)


def random_matrix(seed=0, rows=2000):
    return torch.from_numpy(np.random.default_rng(seed).normal(0.02, 0.02, (rows, 48)).astype(np.float32))


def store(folder, files, *, tokenizer=None, name="corpus", **options):
    """`files` holds the records of each JSONL file. A string is written as it is, to make a bad record."""
    for file, records in files.items():
        path = folder / "in" / f"{file}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in records))
    tokenizer = tokenizer or word_tokenizer()
    return rayprep.tokenize(folder / "in", folder / name, tokenizer=tokenizer, workers=0, **options)


def store_texts(folder, texts, **options):
    return store(folder, {"texts": [{"text": text} for text in texts]}, **options)
