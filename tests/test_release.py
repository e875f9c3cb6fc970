"""A program that follows the release's user docs keeps working. `documented.json` lists what they show."""

import inspect
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import typer
from safetensors.numpy import save_file

import rayprep
from rayprep import cli
from rayprep.cli.commands import app
from tests.tiny import TINY

STORED = Path(__file__).parent / "corpus" / "version1"
RELEASED = json.loads(Path(__file__).with_name("documented.json").read_text())
CHANGED = {"drop_unlabeled": "None", "world_size": "None"}  # CHANGELOG.md has their upgrade steps.


@pytest.fixture(scope="module")
def objects():
    corpus = rayprep.load(STORED / "text")
    rows = rayprep.PackedDataset(corpus, seq_len=8)
    stream = rayprep.stream(corpus, seq_len=8, batch_size=1, workers=0)
    assert list(stream)
    return {
        "Corpus": corpus,
        "shard": corpus.shards[0],
        "TokenCounts": corpus.counts,
        "PackedDataset": rows,
        "stats": rows.stats,
        "Loader": rayprep.Loader(rows, batch_size=1),
        "Mixture": rayprep.mix([rows], weights=[1]),
        "Stream": stream,
        "UntrainedToken": rayprep.UntrainedToken(1, "a", 1, "reason"),
        "DamagedCorpusError": rayprep.DamagedCorpusError("path", {}),
    }


def described(function):
    """Each parameter as "positional", "required" or the repr of its default."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is not parameter.empty:
            found[name] = repr(parameter.default)
        else:
            found[name] = "required" if parameter.kind is parameter.KEYWORD_ONLY else "positional"
    return found


def key_paths(value):
    """`{"a": [{"b": 1}]}` gives "a" and "a.b"."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item)}
    if not isinstance(value, dict):
        return set()
    return {*value, *(f"{key}.{path}" for key, inner in value.items() for path in key_paths(inner))}


def test_every_name_is_public():
    assert set(RELEASED["names"]) <= set(rayprep.__all__)
    assert all(callable(getattr(rayprep, name)) for name in RELEASED["names"])


@pytest.mark.parametrize("name", RELEASED["members"])
def test_every_member_exists(name, objects):
    assert [member for member in RELEASED["members"][name] if not hasattr(objects[name], member)] == []


@pytest.mark.parametrize("name", RELEASED["parameters"])
def test_every_call_is_accepted_with_the_same_defaults(name, objects):
    owner, _, method = name.partition(".")
    released = RELEASED["parameters"][name]
    current = described(getattr(objects[owner], method) if method else getattr(rayprep, name))
    released = released | {key: CHANGED[key] for key in released.keys() & CHANGED}
    assert {key: current.get(key) for key in released} == released
    assert [key for key in current if key not in released and current[key] == "required"] == []
    positional = [key for key in released if released[key] == "positional"]
    assert [key for key in current if key in released and current[key] == "positional"] == positional


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_exists(command):
    parameters = typer.main.get_command(app).commands[command].params
    flags = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert set(RELEASED["flags"][command]) <= flags


@pytest.mark.parametrize(
    "line",
    [
        "tokenize {inputs} -o out --tokenizer {tokenizer} --on-error skip --workers 0",
        "count {inputs} --tokenizer {tokenizer} --on-error skip --workers 0",
        "info {text}",
        "show {chat} 0",
        "verify {text}",
        "untrained {text} --model model.safetensors",
        "export {text} -o out --to parquet --workers 0",
        "pack {text} -o out --seq-len 8 --workers 0",
    ],
    ids=lambda line: line.split()[0],
)
def test_every_key_of_json_exists(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_file({"wte.weight": np.zeros((300, 4), "f4")}, "model.safetensors")
    paths = {"inputs": STORED / "text-inputs", "text": STORED / "text", "chat": STORED / "chat"}
    arguments = [word.format(tokenizer=TINY, **paths) for word in line.split()]
    with suppress(SystemExit):
        cli.run([*arguments, "--json"])
    assert set(RELEASED["summary_keys"][arguments[0]]) <= key_paths(json.loads(capsys.readouterr().out))


def test_every_key_of_a_streams_summary_exists(objects):
    assert set(RELEASED["summary_keys"]["stream"]) <= set(objects["Stream"].summary)
