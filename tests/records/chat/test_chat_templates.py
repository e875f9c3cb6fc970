"""Which template is used, what it may do, and when it is refused."""

import copy

import pytest

from rayprep.errors import RayprepError
from rayprep.tokenizer.audit import DocumentError
from tests.records.chat.chat_templates import CHATML, LLAMA, QWEN, marked, stock
from tests.records.chat.fine_tuning import (
    assistant,
    call,
    chat_tokenizer,
    encode_chats,
    encoder_for,
    encoder_of,
    reference_row,
    rows_of,
    user,
)

HELLO = [user("Hi"), assistant("Hello")]
TOOLS = [{"name": "add"}]


def text_of(encoder):
    return chat_tokenizer()[0].decode(encode_chats(encoder, [HELLO]).documents.ids)


def test_a_file_replaces_the_tokenizers_template(tmp_path):
    path = tmp_path / "chat.jinja"
    path.write_text(stock(LLAMA))
    encoder = encoder_of(chat_tokenizer()[0], chat_template=path)
    assert rows_of(encode_chats(encoder, [HELLO])) == [reference_row(marked(LLAMA), HELLO)]
    assert encoder.settings == encoder_for(stock(LLAMA)).settings != encoder_for(stock(CHATML)).settings


def test_a_missing_file(tmp_path):
    with pytest.raises(RayprepError, match=r"cannot read the chat template .* No such file"):
        encoder_of(chat_tokenizer()[0], chat_template=tmp_path / "absent")


def test_a_tokenizer_that_splits_special_tokens():
    tokenizer = copy.copy(chat_tokenizer()[0])
    tokenizer.split_special_tokens = True
    with pytest.raises(RayprepError, match="take the chat markers apart"):
        encoder_of(tokenizer)


def test_records_with_tools_take_the_tool_use_template():
    needs_tools = "{{ tools[0].keys() | length }}" + QWEN
    encoder = encoder_for({"default": stock(LLAMA), "tool_use": stock(needs_tools), "rag": "{% unused"})
    assert rows_of(encode_chats(encoder, [HELLO, HELLO], [None, TOOLS])) == [
        reference_row(marked(LLAMA), HELLO),
        reference_row(marked(needs_tools), HELLO, TOOLS),
    ]


def test_an_unusable_tool_use_template_stops_only_records_with_tools():
    encoder = encoder_for({"default": stock(LLAMA), "tool_use": "{% if %}"})
    with pytest.raises(DocumentError, match=r"tool_use.* broken") as raised:
        encode_chats(encoder, [HELLO, HELLO], [None, TOOLS])
    assert raised.value.position == 1


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (None, "has no chat template"),
        ({"rag": stock(CHATML)}, r"no default chat template, only rag"),
        ("\n{% for m in messages %}", "broken at line 2"),
        ("{% break %}", "broken"),
        ("{{ messages | random }}", "No filter named 'random'"),
        ("{{ raise_exception('Never') }}", "not even a question and its answer .*Never"),
        ("{{ messages | map(attribute='content') | join }}", "no correct loss mask .* its own pass"),
        ("{% for m in messages %}{{ m.role }}{% endfor %}", "no correct loss mask"),
        (
            "{% for m in messages %}{{ m.content }}{{ messages[0].content }}{% endfor %}",
            "no correct loss mask",
        ),
        (stock(CHATML) + "{{ messages[-1].content }}", "no correct loss mask"),
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}", "with no stop token"),
        (stock(CHATML) + marked("«»"), "blocks leave out the assistant's reply"),
        (marked("{% macro reply() %}«a»{% endmacro %}"), "in a macro"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_what_can_be_known_is_refused_before_any_work(template, reason):
    with pytest.raises(RayprepError, match=reason):
        encoder_for(template)


@pytest.mark.parametrize(
    ("template", "messages", "reason"),
    [
        (
            QWEN.replace("</call>", "</call>{{ messages[-2].content }}"),
            [
                user("?"),
                assistant("", tool_calls=[call("add")]),
                {"role": "tool", "content": "3"},
                assistant("3"),
            ],
            "tool message within the assistant",
        ),
        (
            CHATML.replace("in messages", "in messages[:6]")
            + "{{ messages[6:] | join(attribute='content') }}",
            [*HELLO * 3, assistant("Bye")],
            "its own pass",
        ),
    ],
    ids=["a result within the turn", "a reply outside the loop"],
)
def test_a_conversation_whose_mask_cannot_be_derived_stops_the_run(template, messages, reason):
    with pytest.raises(DocumentError, match=reason) as raised:
        encode_chats(encoder_for(stock(template)), [HELLO, messages])
    assert raised.value.position == 1
    assert "{% generation %}" in raised.value.cause


def test_a_record_whose_own_keys_change_the_header_is_a_bad_record():
    template = stock(CHATML.replace("m.role + '\\n'", "m.get('name', m.role) + '\\n'"))
    encoded = encode_chats(encoder_for(template), [HELLO, [user("Hi"), assistant("Hello", name="Ann")]])
    assert list(encoded.bad) == [1]
    assert "not its generation prompt" in encoded.bad[1]


def test_the_date_is_fixed_on_the_driver(monkeypatch):
    template = "{{ strftime_now('%d %b %Y %H:%M') }}" + stock(CHATML)
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    fixed = encoder_for(template)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86460")
    chosen = encoder_for(template)
    assert text_of(fixed).startswith("26 Jul 2024 00:00")
    assert text_of(chosen).startswith("02 Jan 1970 00:01")
    assert fixed.settings != chosen.settings
    assert "chat_date" not in encoder_for(stock(CHATML)).settings

    monkeypatch.setenv("SOURCE_DATE_EPOCH", "today")
    with pytest.raises(RayprepError, match="seconds since 1970"):
        encoder_for(template)


@pytest.mark.parametrize(
    "expression",
    [
        "messages[0].__class__.__name__",
        "raise_exception.__globals__.keys()",
        "messages.append(1)",
        "messages[0].update(role='assistant')",
        "dict.update(messages[0], role='assistant')",
        "namespace(_private=1)",
        "namespace(a=1).__dict__.keys()",
        "namespace(a=1)['__dict__'].keys()",
        "(namespace(a=1) | attr('__init__'))()",
        "messages[0]['update'](role='assistant')",
        "messages[0].content.strip.__self__.upper()",
        "'{0.__class__.__name__}'.format(messages)",
        "namespace(f='{0.__class__.__name__}'.format).f(messages)",
    ],
)
def test_templates_run_in_the_sandbox(expression):
    with pytest.raises(RayprepError, match=r"unsafe|no attribute|cannot hold"):
        encoder_for("{{ " + expression + " }}" + stock(CHATML))


@pytest.mark.parametrize("name", ["role", "first", "index", "strip", "items", "absent"])
def test_shortcuts_find_what_jinja_finds(name):
    holders = (
        f"[message, {{'{name}': 1}}, {{}}, namespace({name}=2), namespace(), loop, 'a', 'a' | safe, [], none]"
    )
    template = (
        f"{{% for message in messages %}}{{% for holder in {holders} %}}"
        f"{{% for value in [holder.{name}, holder['{name}']] %}}"
        "{{ 'method' if value is defined and value is callable else [value] }}"
        "{% endfor %}{% endfor %}{% endfor %}{{ namespace(a=1) }}"
    ) + CHATML
    assert rows_of(encode_chats(encoder_for(marked(template)), [HELLO])) == [
        reference_row(marked(template), HELLO)
    ]


@pytest.mark.parametrize("indent", ["none", "0", "2", "'\\t'"])
@pytest.mark.parametrize("number", ["1e-07", "1e16", "'nan' | float"])
def test_json_is_written_as_by_transformers(indent, number):
    value = f"{{'a': [{number}, {{}}, [], none, (true, 2 ** 70)], 7: 'é<\"\\n\\x7f\\x01'}}"
    template = f"{{{{ {value} | tojson(indent={indent}) }}}}" + CHATML
    assert rows_of(encode_chats(encoder_for(stock(template)), [HELLO])) == [
        reference_row(marked(template), HELLO)
    ]


def test_templates_have_what_transformers_gives_them():
    template = (
        "{{ dict(b='é<', a=documents) | tojson(indent=1, sort_keys=true) }}{{ dict.fromkeys('ab') }}"
        "{{ namespace({'a': 1}, self=2).self }}{{ messages[0].items() | list }}{{ pad_token }}{{ absent }}\n"
        "  {% if tools is none %}\nno tools{% endif %}"
    ) + CHATML
    assert rows_of(encode_chats(encoder_for(stock(template)), [HELLO])) == [
        reference_row(marked(template), HELLO)
    ]
