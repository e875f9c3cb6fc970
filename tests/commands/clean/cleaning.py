"""Small runs of the cleaning commands, and the tokenizers that they are tried with."""

import functools
import json

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import rayprep
from tests.commands.clean.plain import CHINESE, prose, written

QUIET = {"workers": 0, "progress": False}


@functools.cache
def sentencepiece():
    """A tokenizer that is built as Llama 2's and Gemma's are: it marks spaces, and falls back to bytes."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    texts = [written(prose(0, 5000)), "".join(prose(0, 5000, CHINESE[:12])), "a.b a.b it's it's " * 200]
    trained.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=1500, show_progress=False))
    model = json.loads(trained.to_str())["model"]
    tokens = ["</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *sorted(model["vocab"])]
    vocabulary = {token: id_ for id_, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, list(map(tuple, model["merges"])), byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")


def dedup(corpus, output, **options):
    return rayprep.dedup(corpus, output, **QUIET | options)


def decontaminate(corpus, output, benchmark, **options):
    return rayprep.decontaminate(corpus, output, benchmark=benchmark, **QUIET | options)


def emptied(before, after):
    """Return the numbers of the removed documents, and check that all others are unchanged."""
    pairs = [(old.tolist(), new.tolist()) for old, new in zip(before, after, strict=True)]
    assert all(new in (old, []) for old, new in pairs)
    return [number for number, (old, new) in enumerate(pairs) if old != new]


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
