"""This peer is tiktoken's gpt2 encoding, with a process for each core.

python -m benchmarks.tiktoken_script INPUT OUTPUT MERGES_TXT VOCAB_JSON
"""

import multiprocessing
import os
import sys
from pathlib import Path

import msgspec
import numpy as np
import tiktoken
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext.openai_public import ENDOFTEXT, r50k_pat_str


def tokenize(file: Path) -> None:
    eos, lengths = np.uint16(encoding.eot_token).tobytes(), []
    with file.open("rb") as lines, (output / f"{file.stem}.ds").open("wb") as tokens:
        for line in lines:
            ids = encoding.encode_to_numpy(msgspec.json.decode(line)["text"], allowed_special="all")
            tokens.write(ids.astype(np.uint16).tobytes() + eos)
            lengths.append(len(ids) + 1)
    np.cumsum(lengths).tofile(output / f"{file.stem}.ds.index")


if __name__ == "__main__":
    source, output = map(Path, sys.argv[1:3])
    ranks = data_gym_to_mergeable_bpe_ranks(*sys.argv[3:])
    encoding = tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={ENDOFTEXT: len(ranks)}
    )
    output.mkdir()
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(tokenize, sorted(source.iterdir()), chunksize=1)
