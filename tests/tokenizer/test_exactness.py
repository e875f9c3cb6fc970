import copy
import functools
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import pre_tokenizers

from rayprep.tokenizer import engine_choice, word_cache
from rayprep.tokenizer.engine_choice import Engines, Verdict
from rayprep.tokenizer.engines import MetaspaceEngine
from tests.sweeps import sweep
from tests.texts import real_texts
from tests.tokenizer.tokenizing import (
    documents,
    encoder_of,
    gemma_like,
    rows_of,
    sentencepiece_bpe,
    tokenize,
    word_level,
)
from tests.tokenizers_used import ALL, BERT, GPT2, SMOLLM2, T5, auto, expected_ids

SCHEMES = ["first", "always", "never", "gemma"]
CHARACTERS = [chr(point) for point in range(sys.maxunicode + 1) if not 0xD800 <= point <= 0xDFFF]
AWKWARD = [*" \n\t\r\x0b\x1c\x85\xa0▁aZ'1.\u0301\u0340\u0600\u200d\uff9e", "  ", "\r\n", "'s", "<tool>"]


def reference(name):
    if name == "gemma":
        return gemma_like()
    return sentencepiece_bpe(name) if name in SCHEMES else auto(name)


@functools.cache
def encoder(name, split):
    return encoder_of(reference(name), split_special_tokens=split)


def assert_exact(name, texts, split=False):
    expected = reference(name)(texts, add_special_tokens=False, split_special_tokens=split, verbose=False)
    assert rows_of(encoder(name, split).encode(texts)) == expected.input_ids


@pytest.mark.parametrize("name", sweep(ALL, quick=[GPT2, BERT]))
def test_real_text_gets_the_ids_of_autotokenizer(name, tmp_path):
    texts = ["", *real_texts()[::3], " "]
    corpus = tokenize(texts, tmp_path, name)
    assert documents(corpus) == expected_ids(name, texts)
    assert corpus.summary["engine"] == ("word cache" if name in (T5, BERT) else "fastokens")
    assert corpus.summary["num_audited"] > 0


@pytest.mark.parametrize("scheme", sweep(SCHEMES, first=1))
def test_sentencepiece_bpe_runs_on_the_fast_engine(scheme):
    assert_exact(scheme, real_texts()[::5])
    assert isinstance(encoder(scheme, False).engines.chosen, MetaspaceEngine)


@pytest.mark.parametrize("name", sweep([*ALL, *SCHEMES], quick=[GPT2, T5, "first"]))
@settings(max_examples=60)
@given(data=st.data())
@pytest.mark.slow
def test_any_unicode_gets_the_same_ids(name, data):
    tokens = sorted(reference(name).all_special_tokens)
    pieces = st.one_of(st.text(max_size=4), st.sampled_from(AWKWARD), st.sampled_from(tokens))
    texts = data.draw(st.lists(st.lists(pieces, max_size=12).map("".join), min_size=1, max_size=8))
    assert_exact(name, texts, split=name in (GPT2, BERT, "first") and data.draw(st.booleans()))


@pytest.mark.parametrize("name", sweep([*ALL, "first", "gemma"], quick=[GPT2, T5, "first"]))
def test_a_sweep_over_all_planes_gets_the_same_ids(name):
    choose = random.Random(0)
    characters = choose.sample(CHARACTERS[:0x20000], 16_000) + choose.sample(CHARACTERS, 4_000)
    pieces = [character + choose.choice([*AWKWARD, "", ""]) for character in characters]
    assert_exact(name, ["".join(pieces[start : start + 5]) for start in range(0, len(pieces), 5)])


def test_only_the_document_that_the_engine_refuses_goes_to_the_reference(tmp_path):
    texts = [*real_texts()[:20], "a\x04b", *real_texts()[20:40]]
    corpus = tokenize(texts, tmp_path, SMOLLM2)
    assert documents(corpus) == expected_ids(SMOLLM2, texts)
    assert (corpus.summary["engine"], corpus.summary["num_fallbacks"]) == ("fastokens", 1)


@pytest.mark.slow
def test_a_word_of_a_megabyte():
    assert_exact(GPT2, ["".join(random.Random(0).choices("abcdefgh", k=1 << 20))])


def test_a_full_word_cache_starts_again(monkeypatch):
    monkeypatch.setattr(word_cache, "CACHE_BYTES", 0)
    for start in range(0, 40, 10):
        assert_exact(T5, real_texts()[start : start + 10])
    assert_exact(T5, ["one word"])
    assert encoder(T5, False).engines.chosen._ids.keys() == {"one", "word"}


@pytest.mark.parametrize("name", [T5, BERT])
def test_the_word_cache_cuts_a_long_text_without_changing_its_ids(name, monkeypatch):
    monkeypatch.setattr(word_cache, "PIECE_CHARACTERS", 3)
    choose = random.Random(0)
    assert_exact(name, [*real_texts()[:20], *("".join(choose.choices(AWKWARD, k=40)) for _ in range(300))])


@pytest.mark.parametrize("name", [T5, BERT])
def test_words_that_go_straight_to_the_model_get_the_same_ids(name):
    choose = random.Random(0)
    ranges = [list(map(chr, range(first, last + 1))) for first, last in word_cache.STANDALONE]
    starts = ["", " ", "\n", "\t", *reference(name).all_special_tokens[:3]]
    pieces = [choose.choice(starts) + one + choose.choice(choose.choice(ranges)) for r in ranges for one in r]
    assert_exact(name, ["".join(pieces[start : start + 20]) for start in range(0, len(pieces), 20)])


@pytest.mark.parametrize("name", [GPT2, T5, BERT, "first", "gemma"])
def test_threads_share_an_engine(name, monkeypatch):
    monkeypatch.setattr(word_cache, "CACHE_BYTES", 20_000)
    texts = real_texts()[:40]
    expected = reference(name)(texts, add_special_tokens=False, verbose=False).input_ids
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(encoder(name, False).engines.chosen.encode, [texts] * 4))
    finally:
        sys.setswitchinterval(interval)
    assert list(map(rows_of, results)) == [expected] * 4


@pytest.mark.parametrize("name", [GPT2, BERT, "first", "gemma"])
def test_a_stored_verdict_gives_the_same_engine_without_probes(name, monkeypatch):
    first = encoder(name, False).engines
    verdict = msgspec.msgpack.decode(msgspec.msgpack.encode(first.verdict), type=Verdict)
    monkeypatch.delattr(engine_choice, "_probe_texts")
    if name != BERT:
        monkeypatch.delattr(engine_choice, "reference_engine")
    engine = pickle.loads(pickle.dumps(Engines(first.spec, verdict))).chosen
    texts = real_texts()[:5]
    assert rows_of(engine.encode(texts)) == reference(name)(texts, add_special_tokens=False).input_ids
    assert (type(engine), verdict.is_fast) == (type(first.chosen), name == GPT2)


def test_a_word_cache_with_no_shortcut_to_the_model():
    tokenizer = word_level(["?", "a", "b", "."], eos_token="?")
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    engine = encoder_of(tokenizer)
    assert (engine.use.name, rows_of(engine.encode(["a.b a"]))) == ("word cache", [[1, 3, 2, 1]])


def test_tokens_added_to_a_unigram_model_keep_their_ids():
    tokenizer = copy.deepcopy(auto(T5))
    tokenizer.add_tokens(["<tool>", "ing", "Zebra"])
    texts = ["a<tool> singing Zebra </s><extra_id_7>"]
    found = encoder_of(tokenizer, engine="reference").encode(texts)
    assert rows_of(found) == tokenizer(texts, add_special_tokens=False).input_ids


@pytest.mark.slow
def test_unigram_ties_break_as_in_the_original(tmp_path):
    texts = ["-" * length for length in range(1, 30)]
    for number, tokenizer in enumerate([T5, auto(T5), auto(T5).backend_tokenizer]):
        assert documents(tokenize(texts, tmp_path / str(number), tokenizer)) == expected_ids(T5, texts)
