"""Every template that TRL ships gives the right ids and mask, or refuses with the cause.

The judge is transformers, with TRL's training variants, and words that occur once in a conversation.
"""

import collections
import functools
import os
import re
from pathlib import Path

import pytest

from tests.records.chat.fine_tuning import assistant, user
from tests.records.chat.trl_templates import (
    CALL,
    CONVERSATIONS,
    RESULT,
    STOCK,
    TEMPLATES,
    TOOLS,
    ours,
    theirs,
    tools_for,
    training_variant,
)
from tests.sweeps import sweep

RIGHT = "Right"
RAISES = "Refused: the template raises an error, as in transformers"
NO_STOP = "Refused: it ends a reply with no stop token"
DROPS = {
    "Refused: it leaves out the last reply's reasoning": ("the reasoning", ["Pondering"]),
    "Refused: it leaves out a call or its result": (
        "tool call \\d|the tool's result",
        ["Oslo", "Rome", "Drizzle"],
    ),
    "Refused: it leaves out the text beside a call": ("the text beside", ["Wait"]),
    "Refused: it leaves out the tools": ("the tools;", ["Forecasts"]),
}
COLUMNS = {
    "Plain": ["plain", "multi-turn"],
    "System prompt": ["system"],
    "Reasoning": ["reasoning", "earlier reasoning"],
    "Tool calls": ["tool", "last call", "two calls"],
}

REPLY_WORDS = ["Answer", "Repeated", "Pondering", "Musing", "Wait", "Oslo", "Rome"]
OTHER_WORDS = ["Question", "Again", "Rules", "Drizzle", "Sunshine", "Forecasts"]
# These are the tokens at which the models stop, or hand over to a tool.
STOP = (
    r"<eos>|</s>|</assistant>|<turn\|>|<end_of_(?:turn|utterance)>|<｜end▁of▁sentence｜>|<\|tool_response>|<\|(?:"
    r"im_end|end|eot|eom|eot_id|return|call|user|observation|END_OF_TURN_TOKEN|content_model_end_sampling)\|>"
)
TAGS = r"</?think>|<\|channel>thought\n<channel\|>"

POPULAR = ["smollm2", "llama3_1", "gemma3", "qwen3", "qwen3_5_think", "glm4moe"]


def bare(text):
    return re.sub("[⟦⟧]", "", text)


def supervised(text):
    return " ".join(re.findall("⟦(.*?)⟧", text, re.DOTALL))


def through_the_stop(text):
    """End each span at its stop token, before a newline or an EOS that the model never gets to write."""
    return re.sub(r"(?<=>)(\n?(?:<eos>)?)⟧", r"⟧\1", text)


def without_tags(text):
    """Variants differ in how they write and supervise the reasoning's tags. OLMo's has another stop."""
    return re.sub(rf"{TAGS}|\s", "", through_the_stop(text)).replace("<eos>⟧", "<|im_end|>⟧")


def starts_after_the_generation_prompt(name, messages, text):
    """The last reply's supervision may start no later than the place where the model takes over."""
    prompt = theirs(TEMPLATES[name], messages[:-1], tools_for(messages), add_generation_prompt=True)
    shared = os.path.commonprefix([bare(prompt), bare(text)])  # noqa: RUF071
    return len(bare(text[: text.rindex("⟦")])) <= len(shared)


@functools.cache
def writes_tools(name):
    text = theirs(TEMPLATES[name], CONVERSATIONS["tool"], TOOLS) or ""
    return all(word in text for word in ("Forecasts", "Oslo", "Drizzle"))


@functools.cache
def verdict(name, kind):
    messages = CONVERSATIONS[kind]
    (text, refusal), tools = ours(name, messages), tools_for(messages)
    stock = theirs(TEMPLATES[name], messages, tools)
    if stock is None:
        assert refusal
        return RAISES
    lost = {
        word for word in REPLY_WORDS + OTHER_WORDS if word in repr([messages, tools]) and word not in stock
    }
    if lost - {"Musing"}:
        (row,) = (row for row, (cause, _) in DROPS.items() if re.search(f"changes ({cause})", refusal))
        assert lost.intersection(DROPS[row][1])
        return row

    if "Wait<|turn>model" in stock:  # It opens another turn without closing this one.
        assert "no stop token" in refusal
        return NO_STOP
    assert not refusal
    added = "<|observation|>" if kind == "last call" else "<|user|>"
    assert bare(text) == bare(stock) + added * (name.startswith("glm") and name in STOCK)
    untrained = OTHER_WORDS + ["Repeated"] * bool(lost)
    for word in REPLY_WORDS + OTHER_WORDS:
        assert supervised(text).count(word) == (0 if word in untrained else text.count(word)), word
    for span in re.findall("⟦(.*?)⟧", text, re.DOTALL):
        assert re.search(f"(?:{STOP})$", span)
        assert not re.search(rf"(?:{STOP})\s*(?:{STOP})", span)
    if name not in STOCK or "⟦" in stock:
        assert lost or text == through_the_stop(stock)
        return RIGHT
    marked = training_variant(name) and theirs(training_variant(name), messages, tools)
    assert text == through_the_stop(marked or "") or starts_after_the_generation_prompt(name, messages, text)
    if marked and kind in ("plain", "multi-turn", "system", "tool"):
        assert without_tags(text) == without_tags(marked)
    return RIGHT


@pytest.mark.parametrize("name", sweep(STOCK, quick=POPULAR))
def test_each_conversation_is_right_or_refused_with_its_cause(name):
    verdicts = {kind: verdict(name, kind) for kind in CONVERSATIONS}
    assert verdicts["plain"] == verdicts["multi-turn"] == RIGHT


@pytest.mark.slow
def test_the_docs_give_the_tally():
    tallies = [
        collections.Counter(verdict(n, kind) for n in STOCK for kind in own) for own in COLUMNS.values()
    ]
    rows = [
        f"| {row} | {' | '.join(str(tally[row]) for tally in tallies)} |"
        for row in [RIGHT, RAISES, *DROPS, NO_STOP]
    ]
    page = (Path(__file__).parents[3] / "docs" / "chat-templates.md").read_text()
    assert "\n".join(rows) in page, "\n".join(rows)
    assert f"{len(STOCK)} stock templates" in page


@pytest.mark.parametrize("name", sweep([name for name in TEMPLATES if name not in STOCK], first=6))
def test_a_training_variant_gives_its_own_marks_through_the_stop(name):
    assert verdict(name, "multi-turn") == RIGHT
    assert (verdict(name, "tool") == RIGHT) == writes_tools(name)


@pytest.mark.parametrize("name", sweep(TEMPLATES, quick=POPULAR))
def test_a_switch_takes_away_exactly_its_own_reply(name):
    for kind in ["multi-turn", *["tool"] * writes_tools(name)]:
        messages = CONVERSATIONS[kind]
        whole = ours(name, messages)
        first, second = (
            ours(
                name,
                [
                    message | {"weight": int(at == kept)} if at % 2 else message
                    for at, message in enumerate(messages)
                ],
            ).shown
            for kept in (1, 3)
        )
        # The first reply has the spans up to some place, and the second has all the others.
        place = first.rindex("⟧") + 1 if "⟧" in first else 0
        assert first[:place] + second[len(bare(first[:place])) :] == whole.shown
        assert bare(second) == bare(whole.shown)
        assert bare(whole.shown) in (bare(first), bare(first) + "<|user|>")  # GLM's last stop is added.
        assert messages[3]["content"] in supervised(second)
        assert messages[3]["content"] not in supervised(first)
        assert ours(name, messages, train_on="last").shown == second


@pytest.mark.parametrize("name", sweep(STOCK, first=6))
def test_openais_tool_calls_give_what_the_templates_own_form_gives(name):
    call = CALL | {"function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    stored = [user("Question"), assistant(None, tool_calls=[call]), RESULT, assistant("Answer")]
    outcome, expected = ours(name, stored), ours(name, CONVERSATIONS["tool"])
    assert outcome.refusal == expected.refusal
    # Inkling's template writes an empty message for an empty text, and none for a null.
    assert outcome.shown == expected.shown.replace("<|content_text|><|end_message|><|message_model|>", "")


def test_deepseek_v4_supervises_the_end_of_its_reasoning():
    assert ours("deepseekv4_1_flash", CONVERSATIONS["plain"]).shown.endswith(
        "<think>⟦</think>Answer<｜end▁of▁sentence｜>⟧"
    )


@pytest.mark.parametrize("name", ["gemma4", "gemma4_v5", "diffusion_gemma"])
def test_gemma_4_leaves_out_the_results_within_a_turn(name):
    second = CALL | {"id": "other6789"}
    results = [RESULT, RESULT | {"tool_call_id": "other6789"}]
    embedded = [{"name": "weather", "response": {"sky": "Drizzle"}}]
    for messages in (
        [user("Question"), assistant("", tool_calls=[CALL, second]), *results, assistant("Answer")],
        [user("Question"), assistant("Answer", tool_calls=[CALL], tool_responses=embedded)],
    ):
        expected = theirs(training_variant(name), messages, tools_for(messages))
        assert ours(name, messages).shown == through_the_stop(expected)


@pytest.mark.slow
def test_results_that_are_not_text_and_bare_schemas_are_written():
    for name in filter(writes_tools, STOCK):
        check_results_and_schemas(name)


def check_results_and_schemas(name):
    messages = CONVERSATIONS["tool"]
    for result, word in (
        ({"sky": "Hail"}, "Hail"),
        ([{"title": "Hail", "text": "Cold"}], "Hail"),
        (4321, "4321"),
    ):
        text = ours(name, [*messages[:2], RESULT | {"content": result}, messages[3]]).shown
        assert word in text
        assert word not in supervised(text)
        assert "'Hail'" not in text
    assert "Forecasts" in ours(name, messages, tools=[tool["function"] for tool in TOOLS]).shown


@pytest.mark.slow
def test_no_awkward_text_is_taken_for_lost():
    awkward = " \"a\"\\\nrest\\n\t<é🦙> 'b' \\u0041\f\x08 "
    schema = {"type": "object", "properties": {"a": {"type": "string", "description": awkward}}}
    tools = [
        *TOOLS,
        {"type": "function", "function": {"name": "a", "description": awkward, "parameters": schema}},
    ]
    arguments = {"a": awkward, "b": [1.5, True, None, {"c": awkward}]}
    call = assistant("", tool_calls=[CALL | {"function": {"name": "a", "arguments": arguments}}])
    messages = [
        user(awkward),
        call,
        RESULT | {"content": awkward},
        assistant("a"),
        user("a"),
        assistant(awkward),
    ]
    refusals = {name: ours(name, messages, tools).refusal for name in filter(writes_tools, STOCK)}
    assert len(refusals) > 60
    assert {name: refusal for name, refusal in refusals.items() if refusal} == {}
