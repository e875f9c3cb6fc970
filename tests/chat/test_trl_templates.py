"""Every template that TRL ships gives the mask of its training variant, or a warning, or a refusal."""

import collections
import functools
import os
import re
from pathlib import Path

import pytest

from tests.chat.fine_tuning import assistant, user
from tests.chat.trl_templates import (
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

SAME = "The mask of the training variant"
AFTER_THE_STOP = "The same, except that the variant also supervises what follows the stop token"
EMPTY_REASONING = "The same, except for how much of the reasoning's tags is supervised, or is written at all"
OWN_MARKS = "The template's own marks, which the variant moves"
OTHER_STOP = "The same, except that the variant writes another stop token"
NO_VARIANT = "TRL has no variant; the replies are supervised, and nothing else"
WARNED, REFUSED = "A warning", "A refusal, as in transformers"

REPLY_WORDS = ["Answer", "Repeated", "Pondering", "Oslo"]
OTHER_WORDS = ["Question", "Again", "Rules", "Drizzle", "Forecasts"]
TAGS = r"</?think>|<\|channel>thought\n<channel\|>"


def bare(text):
    return re.sub("[⟦⟧]", "", text)


def supervised(text):
    return " ".join(re.findall("⟦(.*?)⟧", text, re.DOTALL))


def through_the_stop(text):
    """End each span at its stop token, before a newline or an EOS that the model never gets to write."""
    return re.sub(r"(?<=>)(\n?(?:<eos>)?)⟧", r"⟧\1", text)


def without_tags(text):
    return re.sub(rf"{TAGS}|\s", "", through_the_stop(text))


def starts_after_the_generation_prompt(name, messages, text):
    """The last reply's supervision may start no later than the place where the model takes over."""
    prompt = theirs(TEMPLATES[name], messages[:-1], tools_for(messages), add_generation_prompt=True)
    shared = os.path.commonprefix([bare(prompt), bare(text)])  # noqa: RUF071
    return len(bare(text[: text.rindex("⟦")])) <= len(shared)


@functools.cache
def verdict(name, kind):
    messages = CONVERSATIONS[kind]
    outcome, tools = ours(name, messages), tools_for(messages)
    stock = theirs(TEMPLATES[name], messages, tools)
    if outcome.refusal:
        assert stock is None, outcome.refusal
        return REFUSED
    text = outcome.shown
    assert not [word for word in OTHER_WORDS if word in supervised(text)]
    assert not [word for word in REPLY_WORDS if text.count(word) != supervised(text).count(word)]
    if outcome.warnings:
        return WARNED

    assert bare(text) == bare(stock)
    assert all(word in text for word in REPLY_WORDS + OTHER_WORDS if word in repr([messages, tools]))
    if training_variant(name) is None:
        assert starts_after_the_generation_prompt(name, messages, text)
        return NO_VARIANT
    marked = theirs(training_variant(name), messages, tools)
    if text == marked:
        return SAME
    if text == stock:
        return OWN_MARKS
    if text == through_the_stop(marked):
        return AFTER_THE_STOP
    if name.startswith("olmo3") and text.replace("<eos>⟧", "<|im_end|>⟧\n") == through_the_stop(marked):
        return OTHER_STOP
    if name == "qwen3_5_nothink":  # Its variant takes the reasoning for a part of the generation prompt.
        marked = re.sub(r"(<think>\nPondering.*?)⟦", r"⟦\1", marked, flags=re.DOTALL)
    assert without_tags(text) == without_tags(marked)
    assert starts_after_the_generation_prompt(name, messages, text)
    return EMPTY_REASONING


@pytest.mark.parametrize("name", STOCK)
def test_no_stock_template_is_silently_wrong(name):
    verdicts = {kind: verdict(name, kind) for kind in CONVERSATIONS}
    assert verdicts["plain"] != REFUSED
    assert (verdicts["plain"] == WARNED) == name.startswith("glm")


def test_the_docs_give_the_tally():
    tally = collections.Counter(verdict(name, kind) for name in STOCK for kind in CONVERSATIONS)
    page = (Path(__file__).parents[2] / "docs" / "chat-templates.md").read_text()
    assert [row for text, count in tally.items() if (row := f"| {text} | {count} |") not in page] == []
    assert f"{len(STOCK)} stock templates" in page


@pytest.mark.parametrize("name", [name for name in TEMPLATES if name not in STOCK])
def test_a_training_variant_gives_its_own_marks(name):
    for messages in CONVERSATIONS.values():
        outcome, expected = ours(name, messages), theirs(TEMPLATES[name], messages, tools_for(messages))
        assert outcome.shown == (expected or "") or (outcome.warnings and "tool_calls" in messages[1])


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_switch_takes_away_exactly_its_own_reply(name):
    for kind in "multi-turn", "tool":
        messages = CONVERSATIONS[kind]
        whole = ours(name, messages)
        if whole.refusal or "does not write a tool call" in str(whole.warnings):
            continue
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
        assert bare(first) == bare(second) == bare(whole.shown)
        assert messages[3]["content"] in supervised(second)
        assert messages[3]["content"] not in supervised(first)
        assert ours(name, messages, train_on="last").shown == second


@pytest.mark.parametrize("name", STOCK)
def test_openais_tool_calls_give_what_the_templates_own_form_gives(name):
    call = CALL | {"function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    stored = [user("Question"), assistant(None, tool_calls=[call]), RESULT, assistant("Answer")]
    outcome, expected = ours(name, stored), ours(name, CONVERSATIONS["tool"])
    assert (outcome.warnings, outcome.refusal) == (expected.warnings, expected.refusal)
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


@pytest.mark.parametrize("name", STOCK)
def test_results_that_are_not_text_and_bare_schemas_are_written(name):
    messages = CONVERSATIONS["tool"]
    if "Drizzle" not in (whole := ours(name, messages).shown):
        return
    for result, word in (
        ({"sky": "Hail"}, "Hail"),
        ([{"title": "Hail", "text": "Cold"}], "Hail"),
        (4321, "4321"),
    ):
        text = ours(name, [*messages[:2], RESULT | {"content": result}, messages[3]]).shown
        assert word in text
        assert word not in supervised(text)
        assert "'Hail'" not in text
    bare_schemas = ours(name, messages, tools=[tool["function"] for tool in TOOLS]).shown
    assert bare_schemas
    assert ("Forecasts" in bare_schemas) == ("Forecasts" in whole)
