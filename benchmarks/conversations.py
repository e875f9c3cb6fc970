"""Compare how fast rayprep and `datasets.map` store conversations with their loss masks, on one core.

    python -m benchmarks.conversations CORPUS    # a folder of JSONL files with a `text` field

The messages are consecutive pieces of the corpus's prose, so none is repeated. Each tool goes from a JSONL
file to its own files on disk, with SmolLM2's tokenizer. transformers gives masks only for a template with
{% generation %} marks, so `datasets.map` gets TRL's marked copy, in batches, which is its fastest way.
rayprep runs both that copy and the model's stock template.

To save time, `datasets.map` gets every tenth conversation. Each call loads the tokenizer anew, so the caches
of words start empty. The rates are per second of CPU time, less the start-up, and medians of the rounds.
"""

import gc
import importlib.metadata
import itertools
import os
import random
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import msgspec
import numpy as np
import transformers
from transformers import AutoTokenizer

import rayprep
from benchmarks.download import SMOLLM2
from benchmarks.inputs import texts_in
from benchmarks.prose import LONG, cut, distinct, is_prose
from benchmarks.script import run_script
from rayprep.tokenizer.engines import ONE_THREAD

MEGABYTES = 16
PEER_STRIDE = 10
OPENING_CHARACTERS = 40_000  # With fewer, rayprep would not build its fast engine.
TEMPLATES = "smollm2", "qwen3"
# A shape is the most exchanges in a conversation, and the mean characters in a question and in a reply.
SHAPES = {"one short exchange": (1, 80, 300), "many short turns": (12, 60, 120), "long": (6, 400, 1600)}


class Run(NamedTuple):
    tool: Callable[[Path, Path, Path], None]
    template: Path
    output: Path
    stride: int = 1

    def cpu_seconds(self, conversations: list[Any]) -> float:
        file = self.output.with_suffix(".jsonl")
        records = [{"messages": messages} for messages in conversations]
        file.write_bytes(msgspec.json.Encoder().encode_lines(records))
        shutil.rmtree(self.output, ignore_errors=True)
        gc.collect()
        gc.freeze()  # Neither tool should pay for searching the benchmark's own objects.
        started = time.process_time()
        self.tool(file, self.template, self.output)
        return time.process_time() - started

    def rate(self, conversations: list[Any], start_up: float) -> float:
        own = conversations[:: self.stride]
        return len(own) / (self.cpu_seconds(own) - start_up)


def with_rayprep(file: Path, template: Path, output: Path) -> None:
    options: dict[str, Any] = {"messages_field": "messages", "chat_template": template, "progress": False}
    rayprep.tokenize(file, output, tokenizer=SMOLLM2, workers=0, **options)


def with_map(file: Path, template: Path, output: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2, chat_template=template.read_text())

    def encode(conversations: list[Any]) -> Any:
        return tokenizer.apply_chat_template(
            conversations,
            return_assistant_tokens_mask=True,
            tokenizer_kwargs={"return_attention_mask": False},
        )

    dataset = datasets.Dataset.from_json(str(file), cache_dir=str(output))
    columns = {"input_columns": "messages", "remove_columns": "messages"}
    dataset.map(encode, batched=True, cache_file_name=str(output / "rows.arrow"), **columns)


def conversations_of(prose: str, most_exchanges: int, question: int, reply: int) -> Iterator[list[Any]]:
    """Cut the prose into messages. A third of the conversations have a system prompt."""
    chance, start = random.Random(0), 0
    while start < len(prose):
        turns = [("system", question)] * (chance.random() < 1 / 3)
        turns += [("user", question), ("assistant", reply)] * chance.randint(1, most_exchanges)
        messages = []
        for role, mean in turns:
            end = start + 10 + round(chance.expovariate(1 / (mean - 10)))
            messages.append({"role": role, "content": prose[start:end].strip() or "Yes."})
            start = end
        yield messages


def prose_of(corpus: Path) -> str:
    pieces = filter(is_prose, cut(texts_in(corpus), LONG))
    size = MEGABYTES * 10**6
    return " ".join(distinct(itertools.islice(pieces, 2 * size // LONG)))[:size]


def check(conversations: list[Any], peer: Run, marked: Run, stock: Run) -> None:
    """Compare rayprep's ids and masks with those of every row that `datasets.map` stored."""
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2, chat_template=stock.template.read_text())
    rows = datasets.Dataset.from_file(str(peer.output / "rows.arrow")).with_format("numpy")
    of_marked, of_stock = rayprep.load(marked.output), rayprep.load(stock.output)
    assert len(of_marked) == len(of_stock) == len(conversations)
    num_stock_masks = 0
    for number, row in zip(range(0, len(conversations), peer.stride), rows, strict=True):
        ids = row["input_ids"]
        follows_stop = np.roll(ids, 1) == tokenizer.eos_token_id  # TRL's marks take in this newline.
        mask = row["assistant_masks"] * ~follows_stop
        assert np.array_equal(of_marked[number], ids), number
        assert np.array_equal(of_marked.mask(number), mask), number
        if np.array_equal(of_stock[number], ids):
            assert np.array_equal(of_stock.mask(number), mask), number
            num_stock_masks += 1
        else:  # TRL's copy of Qwen 3's template adds <think> to earlier replies, so no mask can be compared.
            stock_ids = tokenizer.apply_chat_template(conversations[number], return_dict=False)
            assert np.array_equal(of_stock[number], stock_ids), number
    assert num_stock_masks


def runs_of(template: str, scratch: Path) -> dict[str, Run]:
    folder = Path(str(importlib.metadata.distribution("trl").locate_file("trl/chat_templates")))
    stock, marked = folder / f"{template}.jinja", folder / f"{template}_training.jinja"
    return {
        "datasets.map": Run(with_map, marked, scratch / "peer", PEER_STRIDE),
        "rayprep, marked": Run(with_rayprep, marked, scratch / "marked"),
        "rayprep, stock": Run(with_rayprep, stock, scratch / "stock"),
    }


def main(corpus: Path, scratch: Path, rounds: int) -> None:
    os.environ |= ONE_THREAD
    datasets.disable_progress_bars()
    transformers.logging.set_verbosity_error()
    prose = prose_of(corpus)
    inputs = {shape: list(conversations_of(prose, *sizes)) for shape, sizes in SHAPES.items()}
    for shape, conversations in inputs.items():
        count, messages = len(conversations), sum(map(len, conversations))
        size = f"{messages / count:.1f} messages and {len(prose) // count:,} characters"
        print(f"{shape}: {count:,} conversations of {size}")
    opening = list(conversations_of(prose[:OPENING_CHARACTERS], *SHAPES["long"]))
    for template in TEMPLATES:
        runs = runs_of(template, scratch)
        start_ups = {run: statistics.median(map(run.cpu_seconds, [opening] * 3)) for run in runs.values()}
        print(f"\n{template:<20}" + "".join(f"{name:>24}" for name in runs))
        print(f"{'start-up':<20}" + "".join(f"{seconds:22.2f} s" for seconds in start_ups.values()))
        for shape, conversations in inputs.items():
            rates = [[run.rate(conversations, s) for run, s in start_ups.items()] for _ in range(rounds)]
            check(conversations, *runs.values())
            medians = np.median(rates, axis=0)
            cells = (f"{rate:14,.0f}/s{rate / medians[0]:7.1f}x" for rate in medians)
            print(f"{shape:<20}" + "".join(cells), flush=True)


if __name__ == "__main__":
    run_script(main, __doc__, "CORPUS")
