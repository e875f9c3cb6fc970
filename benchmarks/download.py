"""These are the benchmark's own tokenizers. Run as a script, it downloads them, and any that are named.

python -m benchmarks.download [NAME ...]
"""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
NOT_BPE = ["FacebookAI/xlm-roberta-base", "google-t5/t5-small", "google-bert/bert-base-uncased"]


def gpt2_vocabulary(local_files_only: bool = True) -> list[Path]:
    """Return the two files from which tiktoken builds its encoding."""
    names = "merges.txt", "vocab.json"
    return [Path(hf_hub_download(GPT2, name, local_files_only=local_files_only)) for name in names]


if __name__ == "__main__":
    from transformers import AutoTokenizer

    for name in [GPT2, SMOLLM2, *NOT_BPE, *sys.argv[1:]]:
        AutoTokenizer.from_pretrained(name)
    gpt2_vocabulary(local_files_only=False)
