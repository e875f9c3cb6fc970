"""Time one rank's shuffled loader on S3, behind a link that adds 50 ms to each request.

    rayprep tokenize TEXT -o tokens --tokenizer openai-community/gpt2
    python -m benchmarks.remote_loader tokens

The rank is one of 16, and reads a whole epoch in a new process with an empty cache folder. Its time includes
loading the corpus and making the dataset. SeaweedFS's `weed` must be on PATH.
"""

import os
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import rayprep
from benchmarks.object_store import BUCKET, connect, upload
from benchmarks.script import run_script
from benchmarks.slow_link import SlowLink
from cluster.seaweed import KEYS, seaweed

SEQ_LEN, BATCH_SIZE, WORLD_SIZE = 4096, 8, 16


def epoch(strategy: Any, cache_limit: float | None) -> tuple[float, float, int]:
    """Return the seconds to the first batch and to the last, and the number of tokens."""
    started = time.perf_counter()
    corpus = rayprep.load(f"s3://{BUCKET}/tokens", cache_limit=cache_limit)
    rows = rayprep.PackedDataset(corpus, seq_len=SEQ_LEN, strategy=strategy)
    loader = rayprep.Loader(rows, batch_size=BATCH_SIZE, rank=0, world_size=WORLD_SIZE)
    seconds = [time.perf_counter() - started for _ in loader]
    return seconds[0], seconds[-1], len(loader) * BATCH_SIZE * SEQ_LEN


def main(tokens: Path, scratch: Path, rounds: int) -> None:
    os.environ.update(KEYS, AWS_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true")
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    corpus = rayprep.load(tokens)
    size = sum(shard.size for shard in corpus.shards)
    print(f"{corpus.num_tokens:,} tokens and {len(corpus):,} documents, in {len(corpus.shards)} shards")

    def cold(*arguments: Any) -> tuple[float, float, int]:
        link.reset()
        shutil.rmtree(scratch / "cache", ignore_errors=True)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(epoch, *arguments).result()

    with seaweed(niceness=19) as port, SlowLink(port) as link:
        client = connect(port)
        for folder in {file.parent for file in tokens.rglob("*.bin")} | {tokens}:
            files = [file for file in folder.iterdir() if file.is_file()]
            upload(client, files, str("tokens" / folder.relative_to(tokens)))
        os.environ["AWS_ENDPOINT_URL"] = link.url
        for name, *arguments in [
            ("Only the rows, concat", "concat", None),
            ("Only the rows, best-fit", "best-fit", None),
            ("Whole shards in the cache, concat", "concat", 2 * size),
        ]:
            runs = [cold(*arguments) for _ in range(rounds)]
            first, last, num_tokens = map(statistics.median, zip(*runs, strict=True))
            indexes = sum(count for path, count in link.downloaded.items() if path.endswith(".idx"))
            fetched, own = link.downloaded.total() - indexes, num_tokens * corpus[0].itemsize
            on_disk = sum(file.stat().st_size for file in (scratch / "cache").rglob("*.cached"))
            print(f"{name}: {num_tokens / last / 1e6:.2f} M tokens/s, the first batch after {first:.1f} s")
            print(
                f"  {len(link.requests):,} requests; {fetched / 1e6:,.1f} MB fetched, {fetched / own:.2f} "
                f"times its rows, and {indexes / 1e6:.1f} MB of indexes; {on_disk / 1e6:,.1f} MB on the disk"
            )


if __name__ == "__main__":
    run_script(main, __doc__, "tokens")
