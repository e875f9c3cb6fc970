"""What a run cannot honour is counted and warned of, or refused."""

import pytest

import rayprep
from rayprep.api.summary import corpus_summary
from rayprep.tokenizer.audit import DocumentError
from tests.chat.chat_templates import CHATML, LLAMA, marked, stock
from tests.chat.fine_tuning import (
    assistant,
    call,
    chat_tokenizer,
    chunk_of,
    encode_chats,
    encoder_for,
    rows_of,
    supervised,
    user,
)
from tests.chat.trl_templates import TEMPLATES, ours
from tests.texts import write_jsonl
from tests.tokenizers_used import GPT2, SMOLLM2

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


@pytest.mark.parametrize(
    ("odd", "warning"),
    [
        ({"messages": [user("?"), assistant(None, tool_calls=[call("add")])]}, "does not write a tool call"),
        ({"messages": HELLO, "tools": [{"name": "add"}]}, "does not write a record's tools"),
        ({"messages": [user("?"), assistant("4", reasoning="Hm")]}, "supervised reply's reasoning"),
        ({"messages": [*HELLO, {"role": "narrator", "content": "Bye"}]}, "has a role other than"),
        ({"messages": [user("Hi"), assistant("Hello<|im_end|>")]}, "adds another"),
        ({"messages": HELLO, "chat_template_kwargs": '{"style": 1}'}, 'does not use the variable "style"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_warning_has_its_count_and_its_first_record_and_is_stored(run, odd, warning):
    corpus = run({"messages": HELLO, "tools": []}, odd, {"messages": HELLO}, odd, **MESSAGES)
    (found,) = corpus.summary["warnings"]
    assert warning in found
    assert found.endswith('Found in 2 records, first in document 1 of shard "in".')
    assert corpus_summary(rayprep.load(corpus.path))["warnings"] == [found]


@pytest.mark.parametrize(
    ("name", "messages", "warning"),
    [
        ("glm4moe", HELLO, "no supervised stop token"),
        ("deepseek_r1_distill", [user("?"), assistant(None, tool_calls=[call("add")])], "no supervised stop"),
        (
            "qwen3",
            [{"role": "developer", "content": "Be brief."}, *HELLO],
            'does not write a "developer" message',
        ),
        ("qwen3", [user("?"), assistant("<think>Hm</think>4"), *HELLO], "supervised reply's reasoning"),
        ("llama3_1", [user("?"), assistant("Wait", tool_calls=[call("add")])], "the text beside a tool call"),
    ],
)
def test_what_a_stock_template_leaves_out(name, messages, warning):
    assert warning in " ".join(ours(name, messages).warnings)


def test_the_remedies_take_the_warnings_away():
    earlier_reasoning = [user("?"), assistant("<think>Hm</think>4"), *HELLO]
    assert ours("qwen3", earlier_reasoning, train_on="last").warnings == ()
    assert ours("glm4moe_training", HELLO).warnings == ()


def test_markers_that_the_tokenizer_splits(run, tmp_path):
    (tmp_path / "chat.jinja").write_text(TEMPLATES["smollm2"])
    no_stop, split = run(
        {"messages": HELLO}, tokenizer=GPT2, chat_template=tmp_path / "chat.jinja", **MESSAGES
    ).summary["warnings"]
    assert "no supervised stop token" in no_stop
    assert "not single tokens of this tokenizer: <|im_end|>, <|im_start|>." in split


@pytest.mark.parametrize(
    ("template", "warning"),
    [
        (
            CHATML.replace("«{{ m.content + '<|im_end|>' }}»", "«{{ m.content }}»<|im_end|>"),
            "no supervised stop",
        ),
        (CHATML.replace("== 'assistant'", "== 'assistant' and loop.last"), "blocks leave out a reply"),
        (CHATML.replace("== 'assistant'", "!= 'system'"), "or take in another message"),
    ],
    ids=["stop", "reply", "question"],
)
def test_marks_that_look_misplaced(template, warning):
    (found,) = encode_chats(encoder_for(marked(template)), [HELLO * 2]).warnings
    assert warning in found


def test_marks_that_read_the_switch_themselves():
    template = marked(CHATML.replace("== 'assistant'", "== 'assistant' and m.weight != 0"))
    encoded = encode_chats(encoder_for(template), [[user("?"), assistant("5", weight=0), *HELLO]])
    assert (supervised(rows_of(encoded)[0]), encoded.warnings) == (["Hello<|im_end|>"], {})


def test_a_switch_finds_an_empty_reply():
    messages = [user("a"), assistant("", weight=0), assistant("b"), assistant(" ", weight=0), assistant("c")]
    for template in stock(CHATML), marked(CHATML):
        (row,) = rows_of(encode_chats(encoder_for(template), [messages]))
        assert supervised(row) == ["b<|im_end|>", "c<|im_end|>"]


def test_replies_that_the_template_joins_cannot_be_switched_apart():
    template = """{% for role, group in messages | groupby('role') | reverse %}
        {%- for m in [{'role': role, 'content': group | map(attribute='content') | join}] %}
        {{- '<|head|>' + m.role + '\n' + m.content }}<|eot|>{% endfor %}{% endfor %}"""
    with pytest.raises(DocumentError, match="joins a reply that should get the loss with one"):
        encode_chats(encoder_for(template), [[user("a"), assistant("b", weight=0), assistant("c")]])


def test_a_shape_whose_sample_the_template_refuses_is_not_taken_for_checked():
    refusal = (
        "{% if messages[0].role == 'system' and not messages[0].name %}{{ raise_exception('') }}{% endif %}"
    )
    named = {"role": "system", "content": "Be brief.", "name": "rules"}
    encoder = encoder_for(refusal + stock(LLAMA))
    assert "was not checked" in str(encode_chats(encoder, [[named, *HELLO]]).warnings)
    assert "unclear which reply" in encode_chats(encoder, [[named, *HELLO, assistant("No", weight=0)]]).bad[0]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"chat_template_kwargs": [["a"]]}, "is not an object"),
        ({"chat_template_kwargs": [{"add_generation_prompt": True}]}, 'cannot set "add_generation_prompt"'),
        ({"chat_template_kwargs": [{"mood": "bad"}]}, "refuses this conversation: bad"),
        ({"rules": [7]}, 'field "rules" is not text'),
    ],
)
def test_bad_columns_make_a_bad_record(columns, cause):
    template = "{% if mood %}{{ raise_exception(mood) }}{% endif %}" + stock(CHATML)
    chunk = chunk_of(messages=[HELLO], **columns)
    assert (
        cause in encoder_for(template, system_field="rules").encode(chunk, lambda: chat_tokenizer()[1]).bad[0]
    )


def test_arguments_that_are_not_json_are_bad_where_the_template_needs_an_object():
    broken = {"type": "function", "function": {"name": "add", "arguments": "{1"}}
    assert (
        "is text but not JSON" in ours("qwen2_5", [user("?"), assistant(None, tool_calls=[broken])]).refusal
    )
