import random

import pytest

from rayprep.tokenizer.spans import encode_with_mask
from tests.sweeps import sweep
from tests.tokenizer.tokenizing import encoder_of, gemma_like, sentencepiece_bpe
from tests.tokenizers_used import GPT2, T5, auto

FRAGMENTS = ["the", " ", "an", "\n", "é", "e\u0301", "日本", "🦙", "<|endoftext|>", "</s>"]


@pytest.mark.parametrize(
    "make",
    [lambda: auto(GPT2), lambda: auto(T5), gemma_like, lambda: sentencepiece_bpe("first")],
    ids=["bytes", "normalized", "byte fallback", "a space in front"],
)
def test_a_token_is_supervised_if_its_offsets_overlap_a_span(make):
    rng, engine = random.Random(0), encoder_of(make())
    texts = ["".join(rng.choices(FRAGMENTS, k=rng.randrange(8))) for _ in range(400)]
    spans = []
    for text in texts:
        edges = sorted(rng.choices(range(len(text) + 1), k=2 * rng.randrange(4)))
        spans.append(
            [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]
        )
    expected = [
        any(first < end and last > start for start, end in own)
        for text, own in zip(texts, spans, strict=True)
        for first, last in engine.engines.reference.tokenizer.encode(text, add_special_tokens=False).offsets
    ]
    assert encode_with_mask(texts, spans, engine).mask.tolist() == expected


@pytest.mark.parametrize("texts", sweep([[], [""], ["", ""]], first=1))
def test_no_text(texts):
    assert encode_with_mask(texts, [[]] * len(texts), encoder_of(auto(GPT2))).mask.tolist() == []
