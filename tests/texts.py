"""Real text that needs no download, and the files and commands that the tests make of it."""

import functools
import io
import json
import subprocess
import sys
import sysconfig
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from rayprep import cli
from rayprep.storage import STATE


@functools.cache
def real_texts():
    """Some thousands of passages from Python's own sources."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    passages = (passage for file in files for passage in file.read_text("utf-8").split("\n\n\n"))
    return [passage[:4000] for passage in passages if passage]


def write_jsonl(path, records):
    """A text stands for a record with that text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(record if isinstance(record, dict) else {"text": record}) for record in records)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_shards(folder, num_shards=3, per_shard=40):
    """Returns the texts, in the corpus's order."""
    texts = real_texts()[: num_shards * per_shard]
    assert len(texts) == num_shards * per_shard
    for number in range(num_shards):
        write_jsonl(folder / f"part-{number:03}.jsonl", texts[number * per_shard :][:per_shard])
    return texts


def contents(folder):
    """Every file's bytes, but for the bookkeeping, which holds the inputs' times."""
    files = {path.relative_to(folder): path for path in Path(folder).rglob("*") if path.is_file()}
    return {str(name): path.read_bytes() for name, path in files.items() if name.parts[0] != STATE}


def command(*arguments):
    return [sys.executable, "-m", "rayprep", *map(str, arguments)]


def run_command(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300, **options)


def call_command(*arguments, cwd="."):
    """Do as `run_command` does, but in this process, which saves a second of imports."""
    arguments, out, err = list(map(str, arguments)), io.StringIO(), io.StringIO()
    with chdir(cwd), redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stopped:
        cli.run(arguments)
    return subprocess.CompletedProcess(arguments, stopped.value.code, out.getvalue(), err.getvalue())
