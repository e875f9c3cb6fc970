"""The file names and cards of well-known datasets, in miniature. Each file holds its own path as its text."""

import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from rayprep.sources.input_file import zstd
from tests.sources.reading import jsonl, write


def card(**configs):
    """Each config is its globs by split."""
    listed = [
        {
            "config_name": name,
            "data_files": [{"split": split, "path": path} for split, path in splits.items()],
        }
        for name, splits in configs.items()
    ]
    metadata = {"license": "mit"} | ({"configs": listed} if listed else {})
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n# Data\n"


def pushed(folder, *splits, total=1, hash=""):
    """The files that push_to_hub writes."""
    return [f"{folder}/{it}-{n:05}-of-{total:05}{hash}.parquet" for it in splits for n in range(total)]


def globs(folder, *splits):
    return {split: f"{folder}/{split}-*" for split in splits}


THREE, CHATS = ("train", "validation", "test"), ("train_sft", "test_sft", "train_gen", "test_gen")
MMLU, DUMPS = ("test", "validation", "dev"), ("CC-MAIN-2013-20", "CC-MAIN-2024-10")

DATASETS = {
    "fineweb": (
        card(
            default={"train": "data/*/*"},
            **{"sample-10BT": {"train": "sample/10BT/*"}},
            **{dump: {"train": f"data/{dump}/*"} for dump in DUMPS},
        ),
        [
            *(f"data/{dump}/000_0000{n}.parquet" for dump in DUMPS for n in (0, 1)),
            "sample/10BT/000_00000.parquet",
        ],
    ),
    "fineweb-edu": (
        card(default={"train": "data/*/*"}, **{"sample-10BT": {"train": "sample/10BT/*"}}),
        [*(path for dump in DUMPS for path in pushed(f"data/{dump}", "train", total=2))],
    ),
    "c4": (
        card(**{it: {s: f"{it}/c4-{s}.*.json.gz" for s in THREE[:2]} for it in ("en", "en.noblocklist")}),
        [
            f"{folder}/c4-{split}.0000{n}-of-00002.json.gz"
            for folder in ("en", "en.noblocklist")
            for split in THREE[:2]
            for n in (0, 1)
        ],
    ),
    "pile": (card(), ["train/00.jsonl.zst", "train/01.jsonl.zst", "val.jsonl.zst", "test.jsonl.zst"]),
    "slimpajama": (
        card(),
        [
            f"{split}/chunk{n}/example_{'train' if split == 'train' else 'holdout'}_{n}.jsonl.zst"
            for split in THREE
            for n in (1, 2)
        ],
    ),
    "dolma": (None, ["books/books-0000.json.gz", "c4/c4-0000.json.gz", "c4/c4-0001.json.gz"]),
    "dclm": (
        card(),
        [f"global-shard_01_of_10/local-shard_{n}_of_10/shard_00000000_processed.jsonl.zst" for n in (0, 1)],
    ),
    "the-stack": (card(), [*pushed("data/c", "train", total=2), *pushed("data/test-language", "train")]),
    "wikitext": (
        card(**{it: globs(it, *THREE) for it in ("wikitext-2-v1", "wikitext-2-raw-v1")}),
        [*pushed("wikitext-2-v1", *THREE), *pushed("wikitext-2-raw-v1", *THREE)],
    ),
    "wikipedia": (
        card(**{it: globs(it, "train") for it in ("20231101.de", "20231101.en")}),
        [*pushed("20231101.de", "train"), *pushed("20231101.en", "train", total=2)],
    ),
    "tinystories": (
        card(default=globs("data", "train", "validation")),
        [
            *pushed("data", "train", "validation", hash="-2d5a1467fff1081b"),
            *("TinyStories-train.txt", "TinyStories-valid.txt"),
        ],
    ),
    "gsm8k": (
        card(**{it: globs(it, "train", "test") for it in ("main", "socratic")}),
        [*pushed("main", "train", "test"), *pushed("socratic", "train", "test")],
    ),
    "mmlu": (
        card(all=globs("all", *MMLU, "auxiliary_train"), anatomy=globs("anatomy", *MMLU)),
        [*pushed("all", *MMLU, "auxiliary_train"), *pushed("anatomy", *MMLU)],
    ),
    "imdb": (
        card(plain_text=globs("plain_text", "train", "test", "unsupervised")),
        pushed("plain_text", "train", "test", "unsupervised"),
    ),
    "tulu": (card(default=globs("data", "train")), pushed("data", "train", total=3)),
    "ultrachat": (card(default=globs("data", *CHATS)), pushed("data", *CHATS, hash="-a3ecf92756993583")),
    "openhermes": (card(), ["openhermes2_5.json"]),
    "humaneval": (card(default=globs("openai_humaneval", "test")), pushed("openai_humaneval", "test")),
}


def contents(path, texts=None):
    texts = texts or [path]
    if path.endswith(".parquet"):
        pq.write_table(pa.table({"text": texts}), file := io.BytesIO())
        return file.getvalue()
    compress = {"gz": gzip.compress, "zst": zstd.compress}.get(path.rpartition(".")[2], bytes)
    return compress(jsonl(texts)) if ".json" in path else "\n".join(texts).encode()


def files_of(card, paths):
    return {path: contents(path) for path in paths} | ({"README.md": card.encode()} if card else {})


def make(folder, paths, card=None):
    for path, data in files_of(card, paths).items():
        write(folder / path, data)
    return folder


def download(folder, name):
    card, paths = DATASETS[name]
    return make(folder / name, paths, card)
