"""From a file to the labels of a batch, for each shape of record. TRL's own preparation is the reference."""

import copy
import itertools
import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray.data
from transformers import GPT2Config, GPT2LMHeadModel

import rayprep
from tests.records.chat.fine_tuning import assistant, user
from tests.records.chat.trl_templates import CALL, RESULT, TEMPLATES, TOOLS
from tests.sweeps import sweep
from tests.texts import write_jsonl
from tests.tokenizers_used import SMOLLM2, auto

MESSAGES = {"messages_field": "messages"}
PAIR = {"prompt_field": "prompt", "completion_field": "completion"}
FRENCH = {"role": "system", "content": "Answer in French."}
ROUNDS = [user("2 + 2?"), assistant("5"), user("Are you sure?"), assistant("4")]
ALPACA = "{{ instruction }}{% if input %}\n\n{{ input }}{% endif %}"

# This is ChatML, with marks only on the replies whose position is in `trained`.
CHOOSING = r"""
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}
  {%- if loop.index0 in trained %}{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}
  {%- else %}{{ m.content }}<|im_end|>{% endif %}{{ '\n' }}
{%- endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"""


def tokenizer_with(template):
    tokenizer = copy.copy(auto(SMOLLM2))
    tokenizer.chat_template = TEMPLATES.get(template, template)
    return tokenizer


def through_the_stop(ids, labels):
    """TRL also supervises the newline after a stop token, which the model never gets to write."""
    follows_stop = np.roll(ids, 1) == auto(SMOLLM2).eos_token_id
    return ids.tolist(), np.where(follows_stop, -100, labels).tolist()


@pytest.fixture
def trl_rows(tmp_path):
    from trl import SFTConfig, SFTTrainer

    def prepare(records, template, **options):
        config = SFTConfig(str(tmp_path / "run"), use_cpu=True, bf16=False, report_to=[], **options)
        trainer = SFTTrainer(
            GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1)),
            config,
            train_dataset=datasets.Dataset.from_list(records),
            processing_class=tokenizer_with(template),
        )
        batches = (trainer.data_collator([row]) for row in trainer.train_dataset)
        return sorted(through_the_stop(batch["input_ids"][0], batch["labels"][0]) for batch in batches)

    return prepare


@pytest.fixture(params=["jsonl", "parquet"])
def our_rows(request, tmp_path):
    numbers = itertools.count()

    def prepare(records, template, **options):
        path = tmp_path / f"{next(numbers)}.{request.param}"
        if request.param == "jsonl":
            write_jsonl(path, records)
        else:
            pq.write_table(pa.Table.from_struct_array(pa.array(records)), path)
        if template != "smollm2":  # That one is the tokenizer's own.
            options["chat_template"] = tmp_path / "chat.jinja"
            options["chat_template"].write_text(TEMPLATES.get(template, template))
        corpus = rayprep.tokenize(path, f"{path}.out", tokenizer=SMOLLM2, workers=0, **options)
        assert corpus.summary["warnings"] == []
        (batch,) = rayprep.Loader(rayprep.PackedDataset(corpus, seq_len=2048), batch_size=1)
        num_tokens = sum(map(len, corpus))
        starts = np.flatnonzero(batch["position_ids"][0, :num_tokens] == 0)[1:]
        ids, labels = (np.split(batch[name][0, :num_tokens], starts) for name in ("input_ids", "labels"))
        assert (batch["labels"][0, num_tokens:] == -100).all()
        return sorted((own.tolist(), its.tolist()) for own, its in zip(ids, labels, strict=True))

    return prepare


def chosen_rows(*conversations):
    """Each conversation comes with the positions of the replies to train on."""
    rows = [
        tokenizer_with(CHOOSING).apply_chat_template(
            messages, return_assistant_tokens_mask=True, trained=trained
        )
        for messages, trained in conversations
    ]
    return sorted(
        (row.input_ids, np.where(row.assistant_masks, row.input_ids, -100).tolist()) for row in rows
    )


@pytest.mark.parametrize(
    "template", sweep(["smollm2", "smollm2_training", "qwen3", "qwen3_5_think"], first=1)
)
def test_a_prompt_and_a_completion_of_messages(our_rows, trl_rows, template):
    records = [
        {"prompt": ROUNDS[:1], "completion": ROUNDS[1:2]},
        {"prompt": [FRENCH, *ROUNDS[:3]], "completion": [assistant("\nQuatre")]},
    ]
    assert our_rows(records, template, **PAIR) == trl_rows(records, template)


def test_a_completion_with_a_tools_result_supervises_only_the_replies(our_rows, trl_rows):
    completion = [assistant("", tool_calls=[CALL]), RESULT, assistant("Wet")]
    records = [{"prompt": ROUNDS[:3], "completion": completion, "tools": json.dumps(TOOLS)}]
    expected = trl_rows(records, "qwen2_5_training", assistant_only_loss=True)
    assert our_rows(records, "qwen2_5_training", **PAIR) == expected


def test_template_variables_of_each_record_and_of_the_run(our_rows, trl_rows):
    # Unlike Qwen's, this tokenizer would split the prompt's last newlines if no space followed them.
    pair = {"prompt": ROUNDS[:1], "completion": [assistant(" 5")]}
    off, on = (pair | {"chat_template_kwargs": {"enable_thinking": value}} for value in (False, True))
    expected = trl_rows([off, on], "qwen3")
    assert expected[0] != expected[1]
    assert our_rows([off, on], "qwen3", **PAIR) == our_rows([off, pair], "qwen3", **PAIR) == expected
    assert our_rows([pair, on], "qwen3", **PAIR, template_kwargs={"enable_thinking": False}) == expected


def test_sharegpt_with_its_system_column(our_rows, trl_rows):
    turns = [{"from": "human", "value": "2 + 2?"}, {"from": "gpt", "value": "5"}]
    records = [{"conversations": turns, "system": FRENCH["content"]}, {"conversations": turns, "system": ""}]
    meant = [{"messages": [FRENCH, *ROUNDS[:2]]}, {"messages": ROUNDS[:2]}]
    expected = trl_rows(meant, "smollm2_training", assistant_only_loss=True)
    assert our_rows(records, "smollm2_training", messages_field="conversations") == expected

    named = [{"messages": ROUNDS[:2], "rules": FRENCH["content"]}, {"messages": ROUNDS[:2]}]
    assert our_rows(named, "smollm2_training", **MESSAGES, system_field="rules") == expected


@pytest.mark.parametrize("template", sweep(["qwen2_5_training", "qwen3_coder_training"], first=1))
def test_openais_tool_calls_old_and_new(our_rows, trl_rows, template):
    meant = [user("Rain?"), assistant("", tool_calls=[CALL]), RESULT, assistant("Yes")]
    expected = trl_rows([{"messages": meant, "tools": json.dumps(TOOLS)}], template, assistant_only_loss=True)

    function = {"name": "weather", "arguments": '{"city":"Oslo"}'}
    new = [meant[0], assistant(None, tool_calls=[CALL | {"function": function}]), *meant[2:]]
    assert our_rows([{"messages": new, "tools": TOOLS}], template, **MESSAGES) == expected
    old = [meant[0], assistant(None, function_call=function), RESULT | {"role": "function"}, meant[3]]
    assert (
        our_rows([{"messages": old, "functions": [TOOLS[0]["function"]]}], template, **MESSAGES) == expected
    )


@pytest.mark.slow
def test_alpaca_as_a_chat_and_as_text(our_rows, trl_rows):
    records = [
        {"instruction": "Translate.", "input": "Cat", "output": "Chat"},
        {"instruction": "Greet me.", "input": "", "output": "Hello"},
    ]
    pairs = [("Translate.\n\nCat", "Chat"), ("Greet me.", "Hello")]
    chats = [{"prompt": [user(prompt)], "completion": [assistant(reply)]} for prompt, reply in pairs]
    built = {"text_template": ALPACA, "completion_field": "output"}
    assert our_rows(records, "smollm2", **built, as_chat=True) == trl_rows(chats, "smollm2")

    texts = [{"prompt": f"{prompt}\n", "completion": reply} for prompt, reply in pairs]
    built["text_template"] += r"\n"
    assert our_rows(records, "smollm2", **built) == trl_rows(texts, "smollm2")


@pytest.mark.parametrize(
    "template",
    ["smollm2", CHOOSING.replace("loop.index0 in trained", "m.role == 'assistant'")],
    ids=["stock", "marked"],
)
def test_switches_and_train_on(our_rows, template):
    plain = [FRENCH, *ROUNDS, user("Why?"), assistant("Sums")]
    for key, off, on in ("weight", 0, 1), ("training", False, True), ("masked", True, False):
        switched = [
            message | {key: off if at in (1, 2) else on} if at in (1, 2, 4) else message
            for at, message in enumerate(plain)
        ]
        assert our_rows([{"messages": switched}], template, **MESSAGES) == chosen_rows((plain, [4, 6]))
    assert our_rows([{"messages": plain}], template, **MESSAGES, train_on="last") == chosen_rows((plain, [6]))

    speakers = {"system": "system", "user": "human", "assistant": "gpt"}
    turns = [{"from": speakers[m["role"]], "value": m["content"], "weight": None} for m in plain]
    turns[4]["weight"] = 0.0
    assert our_rows([{"messages": turns}], template, **MESSAGES) == chosen_rows((plain, [2, 6]))

    pair = {"prompt": plain[:4], "completion": [plain[4], plain[5], plain[6] | {"weight": 0}]}
    assert our_rows([pair], template, **PAIR) == chosen_rows((plain, [4]))


@pytest.mark.usefixtures("shared_ray")
def test_a_ray_dataset_of_messages_is_taken_as_a_chat(trl_rows):
    records = [{"prompt": ROUNDS[:3], "completion": ROUNDS[3:]}]
    (row,) = rayprep.tokenize_dataset(ray.data.from_items(records), tokenizer=SMOLLM2, **PAIR).take_all()
    ids = np.array(row["input_ids"], np.int64)
    assert [(ids.tolist(), np.where(row["assistant_masks"], ids, -100).tolist())] == trl_rows(
        records, "smollm2"
    )


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize(
    "record", [{"prompt": "Rain?", "completion": " No."}, {"prompt": ROUNDS[:1], "completion": ROUNDS[1:2]}]
)
def test_pandas_objects_are_taken_for_what_they_hold(record):
    expected, found = (
        rayprep.tokenize_dataset(dataset, tokenizer=SMOLLM2, workers=1, **PAIR).take_all()[0]
        for dataset in (
            ray.data.from_items([record]),
            ray.data.from_pandas(pd.DataFrame([record], dtype=object)),
        )
    )
    for column in "input_ids", "assistant_masks":
        assert list(found[column]) == list(expected[column])


@pytest.mark.usefixtures("shared_ray")
def test_a_stage_prints_the_warnings_that_a_summary_would_give():
    records = ray.data.from_items([{"title": None, "text": "Rain?"}])
    rayprep.tokenize_dataset(
        records, tokenizer=SMOLLM2, workers=1, text_template="{{ title }}{{ text }}"
    ).materialize()
    logs = Path(ray._private.worker.global_worker.node.get_logs_dir_path()).glob("worker-*.err")
    assert any("RayprepWarning: `text_template` printed nothing" in log.read_text() for log in logs)
