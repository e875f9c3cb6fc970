"""A stencil gives exactly what Jinja gives, or is not used."""

import contextlib
import random
from dataclasses import replace

import pytest
from jinja2.filters import FILTERS
from jinja2.tests import TESTS

from rayprep.errors import RayprepError
from rayprep.records.chat.forms import Forms
from rayprep.records.chat.loss_mask import ReplyFinder
from rayprep.records.chat.messages import BadConversation, Conversation, DroppedConversation
from rayprep.records.chat.renderer import DEFAULT_DATE
from rayprep.records.chat.shapes import plain_roles
from rayprep.records.chat.stencil import Stencil
from rayprep.records.chat.template import ChatFormat, Template
from tests.records.chat.chat_templates import CHATML, marked, stock
from tests.records.chat.fine_tuning import assistant, encode_chats, encoder_for, reference_row, rows_of, user
from tests.records.chat.trl_templates import TEMPLATES, encoder_with

ROLES = [
    ("user", "assistant"),
    ("system", "user", "assistant"),
    ("user", "assistant", "user", "assistant"),
    ("assistant", "user", "user", "assistant", "assistant"),
]
WORDS = [
    *["Rain", "é", "7", "a b", "<b>&", "%s", "{}", "x"] * 3,
    *[" ", "\n", "\t", "\u3000", "<think>", "</think>", "<tool_response>", "</tool_response>", "/nothink"],
    *["<|im_end|>", "<|channel>", "<channel|>", "<|channel|>final<|message|>"],
]
EXPRESSIONS = [
    *(f"c | {name}" for name in sorted(FILTERS.keys() - {"random"})),
    *(f"[c, d] | {name}" for name in ("join", "sort", "max", "string", "tojson", "unique | list", "first")),
    *(f"c is {name}" for name in TESTS if name.isidentifier()),
    *(f"c.{name}()" for name in dir(str) if not name.startswith("_")),
    *(
        f"c.{name}({word})"
        for name in ("strip", "lstrip", "startswith", "endswith", "split", "count")
        for word in ("'x'", "'\\n'", "''", "d")
    ),
    *(
        "c == 'x'",
        "c != ''",
        "c == d",
        "c < 'x'",
        "'x' in c",
        "c in 'x7'",
        "c in ['x', 7]",
        "c in {'x': 1}",
        "c in d",
    ),
    *(
        "c[0]",
        "c[1:]",
        "c.text",
        "c * 2",
        "c % 1",
        "'%s' % c",
        "'{}'.format(c)",
        "'-'.join([c, d])",
        "c.replace('x', 'y')",
    ),
    *(
        "c | replace('x', 'y')",
        "c | default('none', true)",
        "c | indent(2)",
        "c if c else 'empty'",
        "c | list",
    ),
    *(
        "(c ~ 1 ~ d) | trim",
        "(' ' + c) | trim",
        "'7x' in c + d",
        "(c ~ '') | length",
        "('<' | safe) + c",
        "c + ('<' | safe)",
    ),
    *("m | tojson", "m", "m | list", "m.values() | list", "dict(m) | list", "m == messages[0]", "m | length"),
    *(
        "echo(c)",
        "echo(c) | trim",
        "echo(c) | length",
        "echo(c) == 'x'",
        "messages | map(attribute='content') | join",
    ),
]
BLOCKS = [
    "{% set t %} {{ c }}{% endset %}{{ t | trim }}",
    "{% filter trim %}{{ c }}{% endfilter %}",
    "{% filter upper %}{{ c }}{% endfilter %}",
    "{% autoescape true %}{{ c }}{{ c ~ ('<' | safe) }}{% endautoescape %}",
    "{% for letter in c %}{{ letter }}.{% endfor %}",
    "{% for key in m %}{{ m[key] }}{% endfor %}",
    "{% if loop.changed(c) %}new{% endif %}",
]


def format_of(text):
    return ChatFormat(Template(text, (), DEFAULT_DATE), Forms())


def conversations(chance, count):
    for roles in chance.choices(ROLES, k=count):
        messages = []
        for role in roles:
            words = chance.choices(WORDS if chance.random() < 0.4 else WORDS[:8], k=chance.randint(1, 3))
            content = "".join(words) if "".join(words).strip() else "x"
            messages.append(dict(chance.sample([("role", role), ("content", content)], 2)))
        yield roles, messages


class AsTheyAre:
    """Stands in for a plan, and leaves the spans alone."""

    def apply(self, text, spans):
        return text, spans


def stencil_of(chat, roles):
    return Stencil.of(chat, roles, AsTheyAre(), needed=set())


def compare(chat, count):
    """Return how many conversations the stencils took."""
    stencils, num_filled = {roles: stencil_of(chat, roles) for roles in ROLES}, 0
    for roles, messages in conversations(random.Random(0), count):
        if stencils[roles] and (filled := stencils[roles].fill(messages)):
            rendering = chat.template.render(messages, None)
            expected = rendering.text, chat.spans(rendering, messages)
            assert filled == expected, (chat.template.text[-200:], messages)
            num_filled += 1
    return num_filled


def written(writer, conversation):
    with contextlib.suppress(BadConversation, DroppedConversation, RayprepError):
        return writer.write(conversation)


@pytest.mark.slow
def test_every_template_of_trl():
    taken = set()
    for name in TEMPLATES:
        writer = encoder_with(name).renderer.learn({})
        taken |= {name} if compare(writer.chat, 60) else set()
        for _, messages in conversations(random.Random(1), 12):
            plain = Conversation(messages, plain_roles=plain_roles(messages))
            assert written(writer, plain) == written(writer, Conversation(messages)), (name, messages)
    assert {"smollm2", "smollm2_training", "llama3_1", "gemma3", "qwen3", "qwen3_5_think", "glm4moe"} <= taken


def test_a_text_that_could_pass_for_the_templates_own():
    turn = "{{ 'assistant:' if m.role == 'assistant' }}{{ m.content }}|"
    finder = ReplyFinder({"user": ["assistant:x", "assistant:"]})
    chat = replace(format_of("{% for m in messages %}" + turn + "{% endfor %}"), reply_finder=finder)
    assert compare(chat, 400)


def test_whatever_a_template_does_with_a_text():
    opening = "{% macro echo(text) %}{{ text }}{% endmacro %}{% for m in messages %}"
    opening += "{% set c, d = m.content, messages[-1].content %}<{{ m.role }}>"
    # The text of a generator holds its address, which differs between any two runs.
    writing = "{{ v if v is string or v is mapping or v is not iterable else v | list }}"
    bodies = [f"{{% set v = {expression} %}}{writing}" for expression in EXPRESSIONS]
    marks = "{% if m.role == 'assistant' %}{% generation %}.{% endgeneration %}{% endif %}{% endfor %}"
    taken = [body for body in [*bodies, *BLOCKS] if compare(format_of(opening + body + marks), 60)]
    assert len(taken) > 30


def test_a_template_that_refuses_some_texts_still_does():
    refusal = "{{ raise_exception('no rain') if 'Rain' in messages[0].content }}"
    records = [[user("Sun?"), assistant("Yes")], [user("Rain?"), assistant("No")]]
    encoded = encode_chats(encoder_for(refusal + stock(CHATML)), records)
    assert rows_of(encoded) == [reference_row(marked(CHATML), records[0]), ([], [])]
    assert "no rain" in encoded.bad[1]


@pytest.mark.parametrize(
    "call",
    [
        "replace('<image>', image_token)",
        "replace('<image>', none)",
        "replace(old='x', new='y')",
        "split(separator='x')",
        "strip(characters='x')",
        "startswith(text='x')",
    ],
)
def test_a_call_that_fails_for_every_text_gives_no_stencil(call):
    reply = "{% generation %}{{ messages[1].content." + call + " }}{% endgeneration %}"
    chat = format_of("{{ messages[0].content }}" + reply)
    with pytest.raises(BadConversation):
        chat.render([user("Sun?"), assistant("Yes")], None)
    assert stencil_of(chat, ("user", "assistant")) is None


@pytest.mark.parametrize(("num_rounds", "has_stencil"), [(128, True), (129, False)])
def test_a_long_conversation_goes_through_jinja(num_rounds, has_stencil):
    encoder, messages = encoder_for(stock(CHATML)), [user("Sun?"), assistant("Yes")] * num_rounds
    stencil = stencil_of(encoder.renderer.learn({}).chat, ("user", "assistant") * num_rounds)
    assert bool(stencil) == has_stencil
    assert rows_of(encode_chats(encoder, [messages])) == [reference_row(marked(CHATML), messages)]
