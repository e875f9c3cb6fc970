"""Check the rule of `rayprep untrained` against each model's own loss, and against ordinary text.

python -m benchmarks.untrained [MODEL ...]

A rare token has a high loss in most places, trained or not. So each token is shown to the model many times
over, and the loss is that of one more repetition. A model can copy a token that it has learned.
"""

import argparse
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers

import rayprep
from rayprep.documents import Tally

MODELS = [
    "HuggingFaceTB/SmolLM2-135M",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "distilbert/distilgpt2",
    "EleutherAI/pythia-70m",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-uncased",
]
WATCHED = ["<|im_start|>", "<|im_end|>", "ĉ", "[unused0]"]  # A byte-level vocabulary spells a tab as "ĉ".
REPETITIONS = 12
SAMPLED = 100
BATCH = 32


def ordinary_texts() -> list[str]:
    """Python's help texts, and about a megabyte of its library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[::4]
    return [*topics.values(), *(file.read_text(encoding="utf-8") for file in files)]


def load_model(name: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(name)
    if config.is_encoder_decoder:
        kind: Any = transformers.AutoModelForSeq2SeqLM
    elif config.architectures[0].endswith("ForMaskedLM"):
        kind = transformers.AutoModelForMaskedLM
    else:
        kind = transformers.AutoModelForCausalLM
    return kind.from_pretrained(name, dtype=torch.float32)


def next_logits(model: Any, tokenizer: Any, rows: list[list[int]], letter: int) -> torch.Tensor:
    """Return the logits for the last id of each row. For a masked model, `letter` follows the mask."""
    if model.config.is_encoder_decoder:
        inputs = torch.tensor([[*row, tokenizer.eos_token_id] for row in rows])
        copied = torch.tensor([[model.config.decoder_start_token_id, *row[:-1]] for row in rows])
        return model(inputs, decoder_input_ids=copied).logits[:, -1]
    if type(model).__name__.endswith("ForMaskedLM"):
        ending = [tokenizer.mask_token_id, letter, tokenizer.sep_token_id]
        inputs = torch.tensor([[tokenizer.cls_token_id, *row[:-1], *ending] for row in rows])
        return model(inputs).logits[:, -len(ending)]
    return model(torch.tensor(rows)[:, :-1], logits_to_keep=1).logits[:, -1]


@torch.inference_mode()
def repetition_losses(model: Any, tokenizer: Any, ids: list[int]) -> np.ndarray:
    """Return the loss, in nats, on each id after "b ID c ID d ID ..."."""
    letters = [tokenizer.encode(f" {letter}", add_special_tokens=False)[-1] for letter in "bcdefghkmnprstuvw"]
    losses = []
    for first in range(0, len(ids), BATCH):
        batch = ids[first : first + BATCH]
        rows = [[each for letter in letters[: REPETITIONS + 1] for each in (letter, id_)] for id_ in batch]
        logits = next_logits(model, tokenizer, rows, letters[-1])
        losses += torch.nn.functional.cross_entropy(logits, torch.tensor(batch), reduction="none").tolist()
    return np.array(losses)


def measure(name: str, texts: list[str]) -> None:
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), load_model(name)
    every_id = rayprep.TokenCounts(np.ones(len(tokenizer), np.int64), Tally(), lambda: tokenizer)
    listed = {token.id: token.token for token in rayprep.untrained(every_id, model=name)}
    print(f"{name}: {len(listed)} ids listed")
    if listed:
        losses = repetition_losses(model, tokenizer, list(listed))
        print(f"  listed ids: median loss {np.median(losses):.1f}, lowest {losses.min():.1f}")

    others = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(tokenizer)), list(listed)))
    median, high = np.quantile(repetition_losses(model, tokenizer, others[:SAMPLED].tolist()), [0.5, 0.95])
    print(f"  {SAMPLED} other ids: median loss {median:.1f}, 95th percentile {high:.1f}")

    vocabulary = tokenizer.get_vocab()
    watched = [vocabulary[token] for token in WATCHED if token in vocabulary]
    for id_, loss in zip(watched, repetition_losses(model, tokenizer, watched), strict=True):
        verdict = "listed" if id_ in listed else "not listed"
        print(f"  {tokenizer.decode(id_)!r} is {verdict}: loss {loss:.1f}")

    ids = np.concatenate(tokenizer(texts, verbose=False).input_ids)
    met = {token: count for id_, token in listed.items() if (count := int((ids == id_).sum()))}
    print(f"  listed ids in {len(ids):,} tokens of ordinary text: {met or 'none'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    names, texts = parser.parse_args().models, ordinary_texts()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"The ordinary text has {sum(len(text.encode()) for text in texts) / 1e6:.1f} MB.")
    for name in names:
        measure(name, texts)


if __name__ == "__main__":
    main()
