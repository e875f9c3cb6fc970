"""A stencil gives exactly what Jinja gives, or is not used."""

import random

import pytest
from jinja2.filters import FILTERS
from jinja2.tests import TESTS

from rayprep.chat.loading import DEFAULT_DATE
from rayprep.chat.messages import BadConversation
from rayprep.chat.template import Template
from tests.chat.fine_tuning import assistant, user
from tests.chat.trl_templates import TEMPLATES, tokenizer_with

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


def template_of(text):
    return Template(text, (("bos_token", "<bos>"), ("eos_token", "<eos>")), DEFAULT_DATE)


def conversations(chance, count):
    for roles in chance.choices(ROLES, k=count):
        messages = []
        for role in roles:
            words = chance.choices(WORDS if chance.random() < 0.4 else WORDS[:8], k=chance.randint(1, 3))
            content = "".join(words) if "".join(words).strip() else "x"
            messages.append(dict(chance.sample([("role", role), ("content", content)], 2)))
        yield roles, messages


def compare(text, count):
    """Return how many conversations the stencils took."""
    template, num_filled = template_of(text), 0
    for roles, messages in conversations(random.Random(0), count):
        if (stencil := template._stencil(roles)) and (filled := stencil.fill(messages)):
            rendered, turns = template.render(messages, None)
            assert filled == (rendered, [turn for turn in turns if turn.role == "assistant"]), (
                text,
                messages,
            )
            num_filled += 1
    return num_filled


def test_every_template_of_trl():
    taken = {name for name, text in TEMPLATES.items() if compare(text, 60)}
    assert {"smollm2", "smollm2_training", "llama3_1", "gemma3", "qwen3", "qwen3_5_think", "gptoss"} <= taken


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "qwen3_5_think", "glm4moe", "phi4"])
def test_the_text_is_that_of_transformers(name):
    template, tokenizer = template_of(TEMPLATES[name]), tokenizer_with(TEMPLATES[name])
    for roles, messages in conversations(random.Random(1), 40):
        if roles in ROLES[:3] and not messages[-2]["content"].strip().startswith("<tool_response>"):
            expected = tokenizer.apply_chat_template(messages, tokenize=False)
            assert template.render_plain(messages, roles).text == expected


def test_whatever_a_template_does_with_a_text():
    opening = "{% macro echo(text) %}{{ text }}{% endmacro %}{% for m in messages %}"
    opening += "{% set c, d = m.content, messages[-1].content %}<{{ m.role }}>"
    # The text of a generator holds its address, which differs between any two runs.
    writing = "{{ v if v is string or v is mapping or v is not iterable else v | list }}"
    bodies = [f"{{% set v = {expression} %}}{writing}" for expression in EXPRESSIONS]
    taken = [body for body in [*bodies, *BLOCKS] if compare(opening + body + "{% endfor %}", 60)]
    assert len(taken) > 30


def test_a_template_that_refuses_some_texts_still_does():
    template = template_of(
        "{% for m in messages %}{{ raise_exception('no') if 'x' in m.content else m.content }}{% endfor %}"
    )
    assert template.render_plain([user("a"), assistant("b")], ROLES[0]).text == "ab"
    with pytest.raises(BadConversation, match="no"):
        template.render_plain([user("a"), assistant("x")], ROLES[0])
