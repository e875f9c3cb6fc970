"""How the options for fine-tuning data go together, and with filters."""

import json

import pytest

import rayprep
from rayprep.errors import RayprepError
from tests.records.chat.fine_tuning import assistant, chat_tokenizer, user
from tests.texts import write_jsonl
from tests.tokenizers_used import SMOLLM2

HELLO = [user("Hi"), assistant("Hello")]
MESSAGES = {"messages_field": "messages"}
PAIR = {"prompt_field": "prompt", "completion_field": "completion"}


@pytest.fixture
def run(tmp_path):
    def tokenize(*records, tokenizer=SMOLLM2, **options):
        path = write_jsonl(tmp_path / "in.jsonl", records)
        return rayprep.tokenize(path, tmp_path / "out", tokenizer=tokenizer, workers=0, **options)

    return tokenize


def text_of(corpus, number=0):
    return chat_tokenizer()[0].decode(corpus[number])


def test_the_remedies_for_pairs(run):
    assert run({"prompt": "a", "completion": "b<|im_end|>"}, **PAIR, no_eos=True).summary["warnings"] == []
    in_json = {"prompt": json.dumps(HELLO[:1]), "completion": "Hello", "system": "Be brief."}
    corpus = run(in_json, **PAIR, as_chat=True, system_field="system", overwrite=True)
    expected = [{"role": "system", "content": "Be brief."}, *HELLO]
    assert text_of(corpus) == chat_tokenizer()[0].apply_chat_template(expected, tokenize=False)
    assert (corpus.summary["warnings"], corpus.summary["kind"]) == ([], "chat")


def test_a_system_field_that_the_prompt_is_built_from_is_not_written_twice(run):
    record = {"system": "Be brief.", "question": "Hi", "text": "Hello"}
    corpus = run(record, text_template="{{ system }} {{ question }}", completion_field="text", as_chat=True)
    assert text_of(corpus).count("Be brief.") == 1
    assert text_of(corpus).endswith("Be brief. Hi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n")


def test_filters_work_on_a_built_prompt(run):
    records = [
        {"question": "Hi", "answer": answer, "score": score} for score, answer in enumerate([7, "Hello"])
    ]
    corpus = run(*records, text_template="{{ question }}: ", completion_field="answer", where="score > 0")
    assert [text_of(corpus, number) for number in range(2)] == ["", "Hi: Hello<|im_end|>"]


@pytest.mark.parametrize("order", [1, -1])
def test_pairs_of_text_among_pairs_of_messages_name_the_remedy(run, order):
    records = [{"prompt": "Hi", "completion": "Hello"}, {"prompt": HELLO[:1], "completion": HELLO[1:]}][
        ::order
    ]
    with pytest.raises(RayprepError, match=r"line 2: .* pass `as_chat=True`"):
        run(*records, **PAIR)
    corpus = run(*records, **PAIR, as_chat=True)
    assert text_of(corpus, 0) == text_of(corpus, 1)


def test_a_chats_option_does_not_turn_texts_into_a_chat(run):
    with pytest.raises(RayprepError, match="`train_on` is for chats"):
        run({"prompt": "a", "completion": "b"}, **PAIR, train_on="last")


def test_a_transform_that_reads_the_system_prompt_keeps_it(run):
    record = {
        "messages": [{"from": "gpt", "value": "Oui"}],
        "system": "In French.",
        "functions": "def f(): ...",
    }
    corpus = run(record, **MESSAGES, transform=lambda given: given, transform_fields=["system"])
    assert text_of(corpus).startswith("<|im_start|>system\nIn French.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_on": "last"}, "`train_on` works only together with `messages_field` or `completion_field`"),
        (MESSAGES | {"template_kwargs": "thinking=false"}, "must be a JSON object"),
        (MESSAGES | {"template_kwargs": {"now": object()}}, "must be a JSON object"),
        (MESSAGES | {"template_kwargs": {"messages": []}}, 'cannot set "messages"'),
        (MESSAGES | {"system_field": "sytsem"}, "`system_field` names this field"),
        (PAIR | {"as_chat": True, "eos_token": "a"}, "contradict each other"),
    ],
)
def test_wrong_options(run, options, message):
    with pytest.raises(RayprepError, match=message):
        run({"messages": HELLO, "system": "a"}, **options)


@pytest.mark.parametrize("other", [{"train_on": "last"}, {"system_field": "system"}, {"ignore": "tools"}])
def test_a_folder_is_not_resumed_with_other_masks(run, other):
    run({"messages": HELLO, "system": "a"}, **MESSAGES)
    with pytest.raises(RayprepError, match="made with other settings"):
        run({"messages": HELLO, "system": "a"}, **MESSAGES, **other)
