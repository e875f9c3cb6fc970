"""A Python caller sees the warnings that the command line shows, and each of them sees every warning once."""

import json
import warnings

import numpy as np
import pytest
from safetensors.numpy import save_file

import rayprep
from rayprep import cli
from tests.texts import write_jsonl
from tests.tiny import TINY, tokenize

TRIAL = "This is a trial"
CALLS = {
    "tokenize": lambda: rayprep.tokenize("a.jsonl", "out", tokenizer=TINY, limit=1).summary,
    "count": lambda: rayprep.count("a.jsonl", tokenizer=TINY, limit=1).summary,
    "dedup": lambda: rayprep.dedup("tokens", "out", exact=True).summary,
    "decontaminate": lambda: rayprep.decontaminate("tokens", "out", benchmark="b.jsonl").summary,
    "blend": lambda: rayprep.blend("tokens", "out").summary,
    "export": lambda: rayprep.export("tokens", "out", to="parquet"),
    "pack": lambda: rayprep.pack("tokens", "out", seq_len=8),
}


@pytest.fixture(autouse=True)
def trial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "a.jsonl", ["The first text.", "The second."])
    write_jsonl(tmp_path / "b.jsonl", ["What is the name of the largest moon of Saturn?"])
    return tokenize("a.jsonl", "tokens", limit=1)


def raised_by(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = call()
    ours = [it for it in caught if it.category is rayprep.RayprepWarning]
    assert {(it.filename, it.lineno) for it in ours} == {(__file__, call.__code__.co_firstlineno)}
    return result, [str(it.message) for it in ours]


def printed_by(line, capsys):
    with warnings.catch_warnings(action="error", category=rayprep.RayprepWarning), pytest.raises(SystemExit):
        cli.run(line.split())
    return capsys.readouterr()


@pytest.mark.parametrize("name", CALLS)
def test_a_function_raises_the_warnings_of_its_summary_at_the_callers_line(name):
    for _ in "first run", "rerun":
        summary, raised = raised_by(CALLS[name])
        assert raised == summary["warnings"]
        assert sum(TRIAL in message for message in raised) == 1


def test_a_report_raises_the_warnings_on_its_page(trial):
    assert raised_by(lambda: rayprep.report("tokens", "report.html"))[1] == trial.summary["warnings"]


def test_pack_raises_the_warnings_of_its_rows_once(tmp_path):
    pairs = write_jsonl(tmp_path / "pairs.jsonl", [{"q": "Go on.", "a": "word " * 99}])
    tokenize(pairs, "pairs", prompt_field="q", completion_field="a")
    summary, raised = raised_by(lambda: rayprep.pack("pairs", "out", seq_len=32, long_documents="truncate"))
    assert raised == summary["warnings"]


@pytest.mark.parametrize(
    "line",
    [
        f"count a.jsonl --tokenizer {TINY} --limit 1",
        "blend tokens -o out",
        "pack tokens -o out --seq-len 8",
        "info tokens",
        "report tokens",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_command_prints_a_warning_once_and_with_its_flag(line, capsys):
    assert "".join(printed_by(line, capsys)).count(f"{TRIAL}: --limit") == 1


def test_json_holds_the_warnings_of_a_summary(capsys):
    out, err = printed_by("export tokens -o out --to parquet --json", capsys)
    assert TRIAL in json.loads(out)["warnings"][0]
    assert TRIAL not in err


def test_a_warning_of_no_summary_goes_to_stderr_once(tmp_path, capsys):
    save_file({"wte.weight": np.zeros((300, 4), "f4")}, "model.safetensors")
    (tmp_path / "tokenizer.json").write_text("{")
    out, err = printed_by("untrained tokens --model model.safetensors --json", capsys)
    assert json.loads(out)["tokens"]
    assert err.count("warning: The model's vocabulary was not compared") == 1
