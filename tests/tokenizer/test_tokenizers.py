import copy

import numpy as np
import pytest
from tokenizers import processors
from transformers import AutoTokenizer, ByT5Tokenizer

import rayprep
from tests.tiny import TINY
from tests.tokenizer.tokenizing import documents, tokenize, word_level
from tests.tokenizers_used import GPT2, auto, expected_ids


def with_bos(words):
    tokenizer = word_level(["?", "<s>", "</s>", *words], bos_token="<s>", eos_token="</s>")
    template = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.backend_tokenizer.post_processor = template
    return tokenizer


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [1, 3, 2]), ({"no_eos": True}, [1, 3]), ({"eos_token": "stop"}, [1, 3, 4])],
)
def test_what_goes_around_a_text(options, expected, tmp_path):
    corpus = tokenize(["word", "", None], tmp_path, with_bos(["word", "stop"]), **options)
    assert documents(corpus) == [expected, [], []]


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "`eos_token`, or pass `no_eos=True`"), ({"eos_token": "end"}, "not a token")],
)
def test_a_missing_eos_is_an_error_before_any_work(options, message, tmp_path):
    with pytest.raises(rayprep.RayprepError, match=message):
        tokenize(["word"], tmp_path / "out", word_level(["?", "word"]), **options)
    assert not (tmp_path / "out").exists()


def test_saved_truncation_and_padding_are_ignored(tmp_path):
    backend = word_level(["?", "a"]).backend_tokenizer
    backend.enable_truncation(4)
    backend.enable_padding(length=4)
    backend.save(str(tmp_path / "tokenizer.json"))
    corpus = tokenize(["a a", "a " * 9], tmp_path / "out", tmp_path / "tokenizer.json", no_eos=True)
    assert documents(corpus) == [[1] * 2, [1] * 9]


def test_the_callers_tokenizer_is_neither_changed_nor_mistaken_for_another(tmp_path):
    tokenizer = word_level(["?", "a"], eos_token="?", pad_token="?")
    tokenize(["a"], tmp_path, tokenizer, fingerprint="1")
    tokenizer(["a", "a a a"], padding=True, truncation=True, max_length=2)
    before = tokenizer.backend_tokenizer.to_str()
    assert tokenize(["a"], tmp_path, tokenizer, fingerprint="1").summary["num_shards_reused"] == 1
    assert tokenizer.backend_tokenizer.to_str() == before


@pytest.mark.parametrize(("num_words", "dtype"), [(65_535, np.uint16), (65_536, np.int32)])
def test_the_largest_id_sets_the_width(num_words, dtype, tmp_path):
    tokenizer = word_level(["?", *map(str, range(1, num_words))], eos_token="<end>")
    corpus = tokenize(["65534"], tmp_path, tokenizer)
    assert np.fromfile(tmp_path / "texts.bin", dtype).tolist() == [65_534, num_words]
    assert corpus.counts.per_id[num_words] == 1


@pytest.mark.parametrize(("split", "num_eos"), [(False, 2), (True, 1)])
def test_text_that_spells_the_eos(split, num_eos, tmp_path):
    texts = ["one <|endoftext|> two"]
    corpus = tokenize(texts, tmp_path, GPT2, split_special_tokens=split)
    assert documents(corpus) == expected_ids(GPT2, texts, split_special_tokens=split)
    assert corpus[0].tolist().count(50256) == num_eos
    assert corpus.summary["special_tokens_in_text"] == ({} if split else {"<|endoftext|>": 1})


def test_every_way_to_name_a_tokenizer_gives_the_same_ids(tmp_path):
    texts, saved = ["Grüße,  world\n"], tmp_path / "saved"
    copy.deepcopy(auto(TINY)).save_pretrained(saved)
    for number, tokenizer in enumerate([saved, str(saved / "tokenizer.json"), auto(TINY)]):
        assert documents(tokenize(texts, tmp_path / str(number), tokenizer)) == expected_ids(TINY, texts)
    stored = AutoTokenizer.from_pretrained(tmp_path / "0" / "tokenizer")
    assert stored(texts).input_ids == auto(TINY)(texts).input_ids


def test_a_tokenizer_that_runs_in_python(tmp_path):
    corpus = tokenize(["aé"], tmp_path, ByT5Tokenizer())
    assert documents(corpus) == [[byte + 3 for byte in "aé".encode()] + [1]]
    assert "Python" in corpus.summary["engine_reason"]


def test_a_tokenizer_with_no_unknown_token_fails_only_on_unknown_words(tmp_path):
    tokenizer = word_level(["end", "up", "down"], eos_token="end")
    assert documents(tokenize(["down up"], tmp_path / "good", tokenizer)) == [[2, 1, 0]]
    with pytest.raises(rayprep.RayprepError, match=r" 2: the tokenizer cannot encode"):
        tokenize(["up", "sideways"], tmp_path / "bad", tokenizer)


@pytest.mark.parametrize("name", ["nobody/nothing", "./no/such/folder", 7])
def test_a_bad_tokenizer_name(name, tmp_path):
    with pytest.raises(rayprep.RayprepError, match="tokenizer"):
        tokenize(["a"], tmp_path / "out", name)
    assert not (tmp_path / "out").exists()
