"""Whole runs without Ray, with a byte-level BPE tokenizer that is small enough to load at once."""

from pathlib import Path

import pytest

import rayprep
from tests.texts import real_texts, write_jsonl, write_shards
from tests.tokenizers_used import expected_ids

TINY = str(Path(__file__).parent / "corpus" / "version1" / "text" / "tokenizer")


def tokenize(inputs, output, **options):
    return rayprep.tokenize(inputs, output, **{"tokenizer": TINY, "workers": 0, "progress": False} | options)


def count(inputs, **options):
    return rayprep.count(inputs, **{"tokenizer": TINY, "workers": 0, "progress": False} | options)


def ids_of(texts):
    return expected_ids(TINY, texts)


def documents(corpus):
    return [ids.tolist() for ids in corpus]


def identities(folder):
    """What tells a file that was left alone from one that was written again."""
    files = {str(path.relative_to(folder)): path.stat() for path in folder.rglob("*") if path.is_file()}
    return {name: (s.st_ino, s.st_mtime_ns) for name, s in files.items() if not name.endswith("/lock")}


def rewritten(folder, before):
    """The shards whose tokens were written since `before`."""
    changed = (name for name, identity in identities(folder).items() if before.get(name) != identity)
    return sorted(name.removesuffix(".bin") for name in changed if name.endswith(".bin"))


def flip(path, at=-1):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.fixture
def shards(tmp_path, texts):
    """A folder of three JSONL files, part-000 to part-002, which hold `texts`."""
    write_shards(tmp_path / "in", 3, len(texts) // 3)
    return tmp_path / "in"


@pytest.fixture
def texts():
    return real_texts()[:12]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def corpus_of(tmp_path):
    """Tokenize a list of records, or a dict of such lists by shard, and return the corpus."""

    def make(shards, name="tokens", **options):
        for shard, records in (shards if isinstance(shards, dict) else {"all": shards}).items():
            write_jsonl(tmp_path / f"{name}-text" / f"{shard}.jsonl", records)
        return tokenize(tmp_path / f"{name}-text", tmp_path / name, **options)

    return make
