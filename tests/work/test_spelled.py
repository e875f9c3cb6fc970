import pytest

from tests.storing import store_texts
from tests.tokenizers_used import BERT, ROBERTA


@pytest.mark.parametrize(
    ("tokenizer", "text", "options", "expected"),
    [
        (None, "one", {}, {}),
        (None, "one<eos>two<eos>", {}, {"<eos>": 2}),
        (None, "one<eos>two", {"split_special_tokens": True}, {}),
        (ROBERTA, "<s> a </s></s>", {}, {"</s>": 2}),
        (BERT, "[MASK] \N{SNOWMAN}", {}, {"[MASK]": 1}),  # The snowman's [UNK] is not spelled in the text.
    ],
)
def test_only_what_the_text_spells_is_counted(tmp_path, tokenizer, text, options, expected):
    texts = ["one", "", None, 7, text]
    corpus = store_texts(tmp_path, texts, tokenizer=tokenizer, on_error="skip", **options)
    assert list(corpus.summary["special_tokens_in_text"].items()) == list(expected.items())
