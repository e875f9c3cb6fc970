"""Text that has its BOS or EOS already gives the document that it would give without them."""

import pytest

from tests.records.ready_made import masks
from tests.texts import write_jsonl
from tests.tiny import documents, identities, rewritten, tokenize
from tests.tokenizers_used import GPT2, ROBERTA, auto, expected_ids

PAIR = {"prompt_field": "prompt", "completion_field": "completion"}


def run(tmp_path, records, tokenizer=ROBERTA, **options):
    file = write_jsonl(tmp_path / "in.jsonl", records)
    return tokenize(file, tmp_path / "out", tokenizer=tokenizer, **options)


def test_plain_text(tmp_path):
    corpus = run(tmp_path, ["<s>Hi", "", "<s><s>Hi <s>", "Hi", "a<s>"])
    assert documents(corpus) == expected_ids(ROBERTA, ["Hi", "", "Hi <s>", "Hi", "a<s>"])


def test_ready_made_ids(tmp_path):
    twice, once = auto(ROBERTA)(["<s>Hi there", "Hi there"]).input_ids
    records = [{"input_ids": ids, "completion_mask": [0] * (len(ids) - 2) + [1, 1]} for ids in (twice, once)]
    corpus = run(tmp_path, records, ids_field="input_ids")
    assert (documents(corpus), masks(corpus)) == ([once] * 2, [[0, 0, 1, 1]] * 2)


@pytest.mark.parametrize(("name", "bos", "eos"), [(ROBERTA, "<s>", "</s>"), (GPT2, "", "<|endoftext|>")])
def test_a_prompt_and_its_completion(tmp_path, name, bos, eos):
    endings = ["", eos, f"{eos}\n", f"{eos} {eos}"]
    records = [{"prompt": f"{bos}Rain?", "completion": f" Yes{end}"} for end in endings]
    corpus = run(tmp_path, [*records, {"prompt": "Rain?", "completion": eos}], name, **PAIR)
    (ids,) = expected_ids(name, ["Rain? Yes"])
    assert documents(corpus) == [ids] * 4 + [[]]
    assert masks(corpus)[:4] == [[0] * (len(ids) - 2) + [1, 1]] * 4
    assert (corpus.summary["dropped"], corpus.summary["warnings"]) == ({"empty_reply": 1}, [])


def test_a_completion_keeps_the_only_eos_that_it_gets(tmp_path):
    corpus = run(tmp_path, [{"prompt": "a", "completion": " b<|endoftext|>"}], GPT2, no_eos=True, **PAIR)
    assert documents(corpus) == expected_ids(GPT2, ["a b"])


def test_only_the_shards_that_spell_a_bos_are_tokenized_again(tmp_path, out, monkeypatch):
    files = [write_jsonl(tmp_path / f"{name}.jsonl", [text]) for name, text in [("a", "a"), ("b", "<s>b")]]
    with monkeypatch.context() as patch:
        patch.setattr("rayprep.work.publishing.RULES_VERSION", 3)
        patch.setattr("rayprep.records.encoder.with_one_bos", lambda documents, _: documents)
        tokenize(files, out, tokenizer=ROBERTA)
    before = identities(out)
    assert documents(tokenize(files, out, tokenizer=ROBERTA)) == expected_ids(ROBERTA, ["a", "b"])
    assert rewritten(out, before) == ["b"]
