"""Texts through rayprep's encoder, and small tokenizers to try it with."""

import functools

import numpy as np
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import rayprep
from rayprep.tokenizer.audit import AuditedEngine
from rayprep.tokenizer.engine_choice import Engines
from rayprep.tokenizer.loading import load_tokenizer
from rayprep.tokenizer.spec import EncodingOptions, describe
from tests.texts import real_texts


def encoder_of(tokenizer, **options):
    return AuditedEngine(Engines(describe(load_tokenizer(tokenizer), EncodingOptions(**options))))


def rows_of(documents):
    return [row.tolist() for row in np.split(documents.ids, documents.offsets[1:-1])]


def tokenize(texts, output, tokenizer, **options):
    return rayprep.tokenize({"texts": lambda: texts}, output, tokenizer=tokenizer, workers=0, **options)


def documents(corpus):
    return [corpus[index].tolist() for index in range(len(corpus))]


def word_level(words, **special_tokens):
    backend = Tokenizer(models.WordLevel({word: id_ for id_, word in enumerate(words)}, "?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend, **special_tokens)


@functools.cache
def gemma_like():
    """Its normalizer writes the marks, and runs of marks and of line breaks are added tokens."""
    backend = Tokenizer(sentencepiece_bpe("never").backend_tokenizer.model)
    backend.normalizer = normalizers.Replace(" ", "▁")
    backend.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["▁▁", "\n", "\n\n", "<tool>"]])
    return tokenizer


@functools.cache
def sentencepiece_bpe(scheme):
    """Shaped like Mistral's: no cuts between words, and bytes for unknown characters."""
    backend = Tokenizer(models.BPE(byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    first = ["<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    lines = "\n".join(real_texts()[:300]).splitlines()
    backend.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=1500, special_tokens=first))
    # Training makes the bytes added tokens. In a real vocabulary they are ordinary ones.
    plain = Tokenizer(backend.model)
    plain.pre_tokenizer = backend.pre_tokenizer
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=plain, bos_token="<s>", eos_token="</s>")
    tokenizer.add_tokens(["<tool>"])
    return tokenizer
