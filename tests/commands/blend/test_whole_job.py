"""The five commands at the top of the README, and then training on what they wrote."""

import json
import random
import re
import shlex
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import rayprep
from tests.texts import call_command
from tests.tokenizers_used import GPT2

README = Path(__file__).parents[3] / "README.md"
WORDS = {
    "web": "river stone cloud field morning winter garden bridge letter window market candle",
    "code": "return import class while value index buffer thread stack parse token queue",
}
QUESTION = "Which of the eight planets of the solar system takes the longest time to go round the sun?"
SMALLER = {"10M": "3000", "20B": "30000"}


def record(folder, number, text, score=4, language="en"):
    url = f"https://{folder}.example/{number}"
    return {"id": f"{folder}-{number}", "url": url, "text": text, "score": score, "language": language}


@pytest.fixture
def crawl(tmp_path):
    """Write each file's good records, and after them one record for each reason to drop it."""
    rng, files = random.Random(0), {}
    for folder, part in product(WORDS, range(2)):
        words = WORDS[folder].split()
        *good, low, foreign, leak = (" ".join(rng.choices(words, k=rng.randint(60, 90))) for _ in range(153))
        bad = [(low, 1), (foreign, 4, "de"), (words[0],), (f"{good[0]} again",), (f"{leak} {QUESTION}",)]
        rows = enumerate([*zip(good, strict=True), *bad], start=1000 * part)
        files[f"{folder}/{part}.jsonl"] = [record(folder, number, *row) for number, row in rows]
    quiz = {"evals/quiz.jsonl": [{"question": QUESTION, "answer": "Neptune"}]}
    for name, records in ({f"crawl/{name}": it for name, it in files.items()} | quiz).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("".join(json.dumps(it) + "\n" for it in records))
    return files


@pytest.mark.slow
def test_the_whole_job_trains_a_model(crawl, tmp_path):
    commands = re.search(r"```sh\n(rayprep tokenize .*?)```", README.read_text(), re.DOTALL)[1]
    commands = [shlex.split(line)[1:] for line in commands.replace("\\\n", "").splitlines()]
    assert [words[0] for words in commands] == ["tokenize", "dedup", "decontaminate", "blend", "blend"]
    for words in commands:
        result = call_command(*(SMALLER.get(word, word) for word in words), cwd=tmp_path)
        assert result.returncode == 0, result.stderr

    tokenizer, ids_of = AutoTokenizer.from_pretrained(GPT2), {}
    for name in "val", "train":
        corpus, ids_of[name] = rayprep.load(tmp_path / name), Counter()
        for number, ids in enumerate(corpus):
            origin = corpus.origin(number)
            source = crawl[origin.input][origin.record]
            assert origin.record < 150
            assert origin.columns == {"id": source["id"], "url": source["url"]}
            assert ids.tolist() == [*tokenizer(source["text"]).input_ids, tokenizer.eos_token_id]
            ids_of[name][source["id"]] += len(ids)
    assert 3000 <= ids_of["val"].total() < 3100
    assert not ids_of["val"].keys() & ids_of["train"].keys()
    for folder, quota in ("web", 21_000), ("code", 9000):
        assert 0 <= sum(n for id_, n in ids_of["train"].items() if id_.startswith(folder)) - quota < 100

    rayprep.report(tmp_path / "train", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert re.search(r"<code>clean/code</code>.*\s+<td>(29|30)\.\d%</td>", page)
    assert "Removed from each source" not in page

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)

    def losses(name):
        for batch in rayprep.Loader(rayprep.PackedDataset(tmp_path / name, seq_len=64), batch_size=2):
            yield model(**{key: torch.as_tensor(values) for key, values in batch.items()}).loss

    before = next(losses("val")).item()
    for _, loss in zip(range(25), losses("train"), strict=False):
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert next(losses("val")).item() < before / 2
