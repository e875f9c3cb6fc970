"""What a template leaves out makes a bad record, unless the user says that it is meant."""

import pytest

import rayprep
from rayprep.errors import RayprepError
from tests.records.chat.chat_templates import CHATML, LLAMA, marked, stock
from tests.records.chat.fine_tuning import (
    assistant,
    call,
    encode_chats,
    encoder_for,
    rows_of,
    supervised,
    user,
)
from tests.records.chat.trl_templates import (
    CALL,
    OTHER_CALL,
    RESULT,
    TEMPLATES,
    TOOLS,
    edited,
    ours,
    outcome_of,
)
from tests.texts import write_jsonl
from tests.tokenizers_used import SMOLLM2

HELLO = [user("Hi"), assistant("Hello")]
CALLING = assistant("", tool_calls=[CALL])
PICTURE = user([{"type": "image"}, {"type": "text", "text": "What?"}])
NO_SYSTEM = ("{% for message in messages %}", "{% for message in messages if message.role != 'system' %}")


def system(content):
    return {"role": "system", "content": content}


def test_a_reply_with_only_a_call_on_smollm2(tmp_path):
    path = write_jsonl(
        tmp_path / "in.jsonl", [{"messages": [user("Rain?"), CALLING, RESULT, assistant("Yes")]}]
    )
    options = {"tokenizer": SMOLLM2, "messages_field": "messages", "workers": 0}
    with pytest.raises(RayprepError, match=r'line 1: .* tool call 1 in message 2; .* `ignore="tools"`'):
        rayprep.tokenize(path, tmp_path / "refused", **options)
    corpus = rayprep.tokenize(path, tmp_path / "meant", ignore="tools", **options)
    assert supervised((corpus[0], corpus.mask(0))) == ["Yes<|im_end|>"]


@pytest.mark.parametrize(
    ("template", "messages", "tools", "cause", "name"),
    [
        (edited("smollm2", *NO_SYSTEM), [system("Hi"), *HELLO], None, "system prompt in message 1", "system"),
        (
            "deepseek_r1_distill",
            [system("a"), system("a"), *HELLO],
            None,
            "system prompt in message 1",
            "system",
        ),
        ("smollm2", HELLO, TOOLS, "the tools", "tools"),
        (
            edited("qwen2_5", "tool in tools", "tool in tools[:1]"),
            HELLO,
            [*TOOLS, {"name": "Hello"}],
            "the tools",
            "tools",
        ),
        (
            "phi3",
            [user("3"), RESULT | {"content": "3"}, assistant("3")],
            None,
            "result in message 2",
            "tools",
        ),
        ("gptoss", [user("Rome"), assistant("", tool_calls=[CALL, OTHER_CALL])], TOOLS, "call 2 in", "tools"),
        ("llama3_1", [user("?"), assistant("weather", tool_calls=[CALL])], TOOLS, "text beside", "call_text"),
        (
            "qwen3",
            [user("?"), assistant("", tool_calls=[CALL], tool_plan="Oslo")],
            TOOLS,
            '"tool_plan"',
            "tools",
        ),
        ("qwen3", [user("?"), assistant("Hm", function_calls="f()")], None, '"function_calls"', "tools"),
        ("glm4moe", [PICTURE, assistant("A cat")], None, "a part that is not text", "parts"),
        ("smollm2", [PICTURE, assistant("A cat")], None, "a part that is not text", "parts"),
        ("smollm2", [user("4"), assistant("4", reasoning="4")], None, "reasoning in message 2", "reasoning"),
        ("deepseekv3", [user("?"), assistant("<think>Hm</think>4")], None, "reasoning in", "reasoning"),
        ("smollm2", [*HELLO, {"role": "agent", "content": "Bye"}], None, "role 'agent'", "roles"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_a_lost_part_is_refused_until_it_is_ignored(template, messages, tools, cause, name):
    refusal = ours(template, messages, tools).refusal
    assert cause in refusal
    assert f'`ignore="{name}"`' in refusal
    assert "⟦" in ours(template, messages, tools, ignore=name).shown
    assert ours(template, messages, tools, ignore="system" if name == "tools" else "tools").refusal


@pytest.mark.parametrize(
    ("template", "messages", "word"),
    [
        ("qwen2_5_vl", [PICTURE, assistant("A cat")], "<|image_pad|>"),
        ("olmo3_instruct", [user("?"), assistant("Hm", function_calls="f()")], "f()"),
        ("olmo3_instruct", [*HELLO, {"role": "environment", "content": "Rain"}, assistant("Wet")], "Rain"),
    ],
)
def test_what_only_some_templates_write(template, messages, word):
    assert word in ours(template, messages).shown


@pytest.mark.parametrize(
    "content",
    [
        "message['content'][:20]",
        "message['content'].replace('secret', '')",
        "('' if message['content'] == 'a' and loop.index0 == 2 else message['content'])",
    ],
)
def test_what_a_template_does_only_for_certain_words(content):
    template = edited("smollm2", "+ message['content'] +", f"+ {content} +")
    odd = [user("a"), assistant("a"), user("a"), assistant("a"), user("a"), assistant("a secret" + "!" * 20)]
    assert "leaves out or changes the text of message" in ours(template, odd).refusal
    assert not ours(template, HELLO * 3).refusal


@pytest.mark.parametrize("word", ["yes", "a", "assistant"])
def test_a_dropped_message_whose_text_is_found_elsewhere(word):
    skipping = f"{{% for message in messages if message != {{'role': 'user', 'content': '{word}'}} %}}"
    template = edited("smollm2", NO_SYSTEM[0], skipping)
    messages = [*HELLO, user(word), assistant(word), user(f"{word} again"), assistant(word)]
    assert "the text of message 3," in ours(template, messages).refusal


def test_an_argument_that_is_dropped_for_its_value():
    template = edited(
        "qwen3_coder",
        "args_value in tool_call.arguments|items",
        "args_value in tool_call.arguments|items if args_value",
    )
    calls = [assistant("", tool_calls=[call("weather", city="Oslo", days=days)]) for days in (1, 0)]
    assert not ours(template, [user("0 days"), calls[0]]).refusal
    assert "tool call 1 in message 2" in ours(template, [user("0 days"), calls[1]]).refusal


def test_a_reply_that_mentions_the_tags_is_no_reasoning():
    messages = [user("?"), assistant("Put it between <think> and </think> tags."), *HELLO]
    assert "the text of message 2" in ours("qwen3", messages).refusal
    assert "⟦Put it between <think> and </think> tags.<|im_end|>⟧" in ours("smollm2", messages).shown


def test_a_developer_message_is_the_system_prompt_where_it_would_be_dropped():
    developer = [{"role": "developer", "content": "Be brief."}, *HELLO]
    assert ours("qwen3", developer).shown.startswith("<|im_start|>system\nBe brief.<|im_end|>")
    assert "<|im_start|>developer\nBe brief." in ours("smollm2", developer).shown


def test_the_refusal_names_a_variable_that_keeps_the_reasoning():
    messages, variable = [user("?"), assistant("4", reasoning="Hm")], '{"enable_thinking": true}'
    assert f"`template_kwargs='{variable}'`" in ours("laguna_v3", messages).refusal
    assert "<think>Hm</think>4" in ours("laguna_v3", messages, template_kwargs=variable).shown
    assert "template_kwargs" not in ours("smollm2", messages).refusal


@pytest.mark.parametrize("reply", [assistant("<think>Hm</think>4"), assistant("4", reasoning="Hm")])
def test_an_earlier_reply_that_lost_its_reasoning_gets_no_loss(reply):
    messages = [user("Hm"), reply, *HELLO]
    assert "assistant\n4<|im_end|>" in ours("qwen3", messages).shown
    assert ours("qwen3", messages).shown.count("⟦") == 1
    assert "⟦4<|im_end|>⟧" in ours("qwen3", messages, ignore="reasoning").shown


def test_reasoning_that_the_records_own_words_keep():
    messages = [user("?"), assistant("4", reasoning="Hm"), user("<tool_response>4</tool_response>"), HELLO[1]]
    assert "⟦<think>\nHm\n</think>\n\n4<|im_end|>⟧" in ours("qwen3", messages).shown


@pytest.mark.parametrize("name", ["qwen3_8", "deepseekv4_1_flash", "laguna_v4", "qwen3"])
@pytest.mark.parametrize("more", [{}, {"reasoning_content": ""}, {"reasoning_content": "Hm"}])
def test_inline_reasoning_gives_one_block(name, more):
    inline = ours(name, [user("?"), assistant("<think>\nHm\n</think>\n\n4", **more)]).shown
    assert inline.count("</think>") == 1
    assert inline == ours(name, [user("?"), assistant("4", reasoning_content="Hm")]).shown


def test_two_different_reasonings():
    assert (
        "keep only one" in ours("qwen3", [user("?"), assistant("<think>A</think>4", reasoning="B")]).refusal
    )


def test_a_null_beside_a_call_on_a_template_that_splits_earlier_replies():
    like_qwq = "{%- set content = message.content if loop.last else message.content.split('</think>')[-1] %}"
    template = edited("qwen2_5", "{%- if message.content %}", like_qwq + "{%- if content %}")
    messages = [user("?"), assistant(None, tool_calls=[CALL]), RESULT, assistant("Wet")]
    assert ours(template, messages) == ours("qwen2_5", messages)
    assert "Oslo" in ours(template, messages).shown


@pytest.mark.parametrize(
    ("lacks_reasoning", "takes_none"),
    [
        ("message.reasoning_content is undefined", True),
        ("not message.reasoning_content", False),
        ("'</think>' not in message.content", False),
    ],
)
def test_a_template_that_needs_reasoning_in_every_reply(lacks_reasoning, takes_none):
    demand = f"{{% for message in messages if message.role == 'assistant' and {lacks_reasoning} %}}"
    template = demand + "{{ raise_exception('Think first') }}{% endfor %}" + TEMPLATES["qwen3"]
    reply = assistant("<think>Hm</think>4") if "think" in lacks_reasoning else assistant("4", reasoning="Hm")
    assert ours(template, [user("?"), reply]).shown.endswith("⟦<think>\nHm\n</think>\n\n4<|im_end|>⟧\n")
    without = ours(template, HELLO)
    assert without == ours("qwen3", HELLO) if takes_none else "Think first" in without.refusal


def test_a_variable_that_the_template_does_not_use():
    assert ", enable_thinking, " in ours("qwen3", HELLO, template_kwargs='{"enable_thinkng": 0}').refusal
    assert "does not use" in ours("qwen3", HELLO, template_kwargs='{"message": 0}').refusal
    columns = {"messages": [HELLO], "chat_template_kwargs": [{"instructions": "Be brief."}]}
    assert 'sets "instructions", which' in outcome_of("qwen3", columns).refusal
    assert outcome_of("qwen3", columns, ignore="chat_template_kwargs") == ours("qwen3", HELLO)


@pytest.mark.parametrize(
    ("condition", "fault", "marks"),
    [("== 'assistant' and loop.last", "a reply outside", 1), ("!= 'system'", "a user message within", 4)],
)
def test_blocks_that_do_not_cover_the_replies(condition, fault, marks):
    template = marked(CHATML.replace("== 'assistant'", condition))
    assert f"{fault} its {{% generation %}} blocks" in ours(template, HELLO * 2).refusal
    assert ours(template, HELLO * 2, ignore="blocks").shown.count("⟦") == marks


def test_blocks_that_read_the_switch_themselves():
    template = marked(CHATML.replace("== 'assistant'", "== 'assistant' and m.weight != 0"))
    encoded = encode_chats(encoder_for(template), [[user("?"), assistant("5", weight=0), *HELLO]])
    assert supervised(rows_of(encoded)[0]) == ["Hello<|im_end|>"]


def test_a_switch_finds_an_empty_reply():
    messages = [user("a"), assistant("", weight=0), assistant("b"), assistant(" ", weight=0), assistant("c")]
    for template in stock(CHATML), marked(CHATML):
        (row,) = rows_of(encode_chats(encoder_for(template), [messages]))
        assert supervised(row) == ["b<|im_end|>", "c<|im_end|>"]


def test_replies_that_the_template_joins_cannot_be_switched_apart():
    template = """{% for role, group in messages | groupby('role') | reverse %}
        {%- for m in [{'role': role, 'content': group | map(attribute='content') | join}] %}
        {{- '<|head|>' + m.role + '\n' + m.content }}<eos>{% endfor %}{% endfor %}"""
    messages = [user("a"), assistant("b", weight=0), assistant("c")]
    assert "joins a reply that should get the loss with one" in ours(template, messages).refusal


def test_a_template_that_refuses_the_sample_for_lack_of_a_key():
    refusal = "{{ raise_exception('') if messages[0].role == 'system' and not messages[0].name }}"
    messages = [system("Be brief.") | {"name": "rules"}, *HELLO, assistant("No", weight=0)]
    (row,) = rows_of(encode_chats(encoder_for(refusal + stock(LLAMA)), [messages]))
    assert supervised(row) == ["Hello<|eot|>"]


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
    assert cause in outcome_of(template, {"messages": [HELLO], **columns}, system_field="rules").refusal


def test_arguments_that_are_not_json_are_bad_where_the_template_needs_an_object():
    broken = {"type": "function", "function": {"name": "add", "arguments": "{1"}}
    assert (
        "is text but not JSON" in ours("qwen2_5", [user("?"), assistant(None, tool_calls=[broken])]).refusal
    )
