"""A tour that downloads nothing: tokenize Python's own sources on Ray, and show a packed batch.

python jobs/demo.py FOLDER
"""

import json
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import rayprep

NUM_SHARDS = 8
EOS = "<|endoftext|>"


def standard_library() -> list[str]:
    root = Path(sysconfig.get_path("stdlib"))
    files = [path for path in sorted(root.rglob("*.py")) if "site-packages" not in path.parts]
    return [path.read_text("utf-8", errors="replace") for path in files]


def write_shards(texts: list[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(NUM_SHARDS):
        lines = (json.dumps({"text": text}) + "\n" for text in texts[number::NUM_SHARDS])
        (folder / f"part-{number}.jsonl").write_text("".join(lines))


def train_tokenizer(texts: list[str]) -> Tokenizer:
    """Train a small byte-level BPE tokenizer. Your own run would name a model's tokenizer instead."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(  # type: ignore[no-untyped-call]
        vocab_size=8192, special_tokens=[EOS], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts[::10], trainer)
    return tokenizer


def main(folder: Path) -> None:
    shards, tokens, tokenizer_file = folder / "shards", folder / "tokens", folder / "tokenizer.json"
    print(f"Writing Python's sources to {shards} as JSONL, and training a tokenizer on them.\n", flush=True)
    texts = standard_library()
    write_shards(texts, shards)
    tokenizer = train_tokenizer(texts)
    tokenizer.save(str(tokenizer_file))

    arguments = ["tokenize", str(shards), "-o", str(tokens), "--tokenizer", str(tokenizer_file)]
    arguments += ["--eos-token", EOS, "--overwrite"]
    arguments += ["--workers", "2"]  # Without this, so small a job would run on threads instead of Ray.
    print(f"$ rayprep {shlex.join(arguments)}", flush=True)
    subprocess.run([sys.executable, "-m", "rayprep", *arguments], check=True)

    loader = rayprep.Loader(rayprep.PackedDataset(rayprep.load(tokens), seq_len=12), batch_size=4)
    batch = next(batch for batch in loader if batch["position_ids"][:, 1:].min() == 0)
    print(f"\nOne of {len(loader):,} packed batches. Positions restart at each new document.")
    for field, array in batch.items():
        print(f"{field}\n{np.array2string(array, max_line_width=100)}")
    for row in batch["input_ids"]:
        print(repr(tokenizer.decode(row.tolist(), skip_special_tokens=False)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
