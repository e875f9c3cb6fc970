"""An export as an instance: a built-in one with its options, and a user's own."""

import gzip
import json
import subprocess
import sys
import types
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import rayprep
from rayprep import RayprepError
from rayprep.exports import Datatrove, Export, Llmc, Megatron, Olmo, Parquet
from tests.commands.export.exporting import documents_of, export, names_in, random_shards
from tests.corpora import write_corpus
from tests.storing import store
from tests.texts import contents

SCRIPT = """
import sys
from dataclasses import dataclass
import rayprep

@dataclass
class Lines(rayprep.exports.Export):
    shard_tokens: int = 200
    suffixes = (".jsonl",)

    def write(self, documents, files):
        for document in documents:
            files[".jsonl"].write(b'{"ids": %a}\\n' % document.ids.tolist())

if __name__ == "__main__":
    print(rayprep.export(*sys.argv[1:3], to=Lines(), address=sys.argv[3], workers=1)["runner"])
"""


@dataclass
class JsonLines(Export):
    key: str = "ids"
    shard_tokens: int = 200
    extra: object = ("a", Path("b"), {3, 1}, np.int64(4))
    suffixes = (".jsonl",)

    def write(self, documents, files):
        for ids, mask, columns in documents:
            row = {self.key: ids.tolist(), "mask": mask.tolist(), **columns}
            files[".jsonl"].write(json.dumps(row).encode() + b"\n")


def rows_in(folder):
    return [
        json.loads(line) for name in names_in(folder) for line in (folder / name).read_text().splitlines()
    ]


def stamps(folder):
    return {path.name: path.stat().st_ino for path in folder.glob("part-*")}


@pytest.fixture
def shards():
    return random_shards([40, 0, 3])


@pytest.fixture
def corpus(tmp_path, shards):
    return write_corpus(tmp_path / "in", shards)


@pytest.mark.parametrize(
    ("class_", "options"),
    [
        (Parquet, {}),
        (Datatrove, {"tokenizer_name": "x", "shard_tokens": 300}),
        (Megatron, {"shard_tokens": 300}),
        (Llmc, {}),
        (Olmo, {"shard_tokens": np.int64(300)}),
    ],
)
def test_an_instance_is_its_name_with_keywords(tmp_path, corpus, class_, options):
    named = export(corpus, tmp_path / "named", class_.__name__.lower(), **options)
    assert contents(export(corpus, tmp_path / "instance", class_(**options))) == contents(named)
    before = stamps(named)
    assert stamps(export(corpus, named, class_(**options))) == before


def test_own_export_gets_every_document_in_even_shards(tmp_path, corpus, shards):
    summary = rayprep.export(corpus, tmp_path / "out", to=JsonLines())
    expected = [ids for ids in documents_of(shards) if ids]
    assert rows_in(tmp_path / "out") == [{"ids": ids, "mask": [1] * len(ids)} for ids in expected]
    assert names_in(tmp_path / "out") == [f"part-{n:05}.jsonl" for n in range(summary["num_shards"])]
    assert summary["num_shards"] >= corpus.num_tokens / 200 > 2
    assert (summary["to"], summary["num_documents"]) == ("JsonLines", len(expected))
    assert summary["num_tokens"] == corpus.num_tokens


def test_own_export_gets_masks(tmp_path):
    corpus = write_corpus(tmp_path / "in", [[[1, 2], [], [3]]], masks=[[[0, 1], [], [1]]])
    rows = rows_in(export(corpus, tmp_path / "out", JsonLines()))
    assert rows == [{"ids": [1, 2], "mask": [0, 1]}, {"ids": [3], "mask": [1]}]


def test_own_export_gets_the_kept_columns_of_documents_with_tokens(tmp_path):
    corpus = store(tmp_path, {"a": [{"text": "one" * (n % 3 > 0), "id": n} for n in range(9)]}, keep=["id"])
    assert [row["id"] for row in rows_in(export(corpus, tmp_path / "out", JsonLines()))] == [1, 2, 4, 5, 7, 8]


def test_files_suit_other_libraries(tmp_path):
    class Arrays(Export):
        suffixes = ("_ids.npy", ".txt.gz", ".empty")

        def write(self, documents, files):
            np.save(files["_ids.npy"], np.concatenate([document.ids for document in documents]))
            with files[".txt.gz"] as file, gzip.open(file, "wt") as text:
                text.write("hello")

    out = export(write_corpus(tmp_path / "in", [[[1, 2]], [[3]]]), tmp_path / "out", Arrays())
    assert np.load(out / "part-00000_ids.npy").tolist() == [1, 2, 3]
    assert gzip.decompress((out / "part-00000.txt.gz").read_bytes()) == b"hello"
    assert (out / "part-00000.empty").read_bytes() == b""


def test_own_export_resumes_and_leaves_no_half_file(tmp_path, corpus):
    calls = []

    class Failing(JsonLines):
        def write(self, documents, files):
            super().write(documents, files)
            calls.append(len(calls))
            if len(calls) == 2:
                raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        export(corpus, tmp_path / "out", Failing())
    assert len(names_in(tmp_path / "out")) == 1
    out = export(corpus, tmp_path / "out", Failing())
    assert len(calls) == len(names_in(out)) + 1
    assert rows_in(out) == rows_in(export(corpus, tmp_path / "unbroken", JsonLines()))


def test_a_changed_field_is_a_changed_setting(tmp_path, corpus):
    out = export(corpus, tmp_path / "out", JsonLines())
    with pytest.raises(RayprepError, match="key: 'ids' there, 'tokens' now"):
        export(corpus, out, JsonLines(key="tokens"))
    assert all("tokens" in row for row in rows_in(export(corpus, out, JsonLines("tokens"), overwrite=True)))


@pytest.mark.parametrize("has_file", [True, False])
def test_edited_code_writes_every_shard_again(tmp_path, monkeypatch, corpus, has_file):
    for key in "ids", "tokens":
        source, module = SCRIPT.replace('"ids"', f'"{key}"'), types.ModuleType("own")
        if has_file:
            module.__file__ = str(tmp_path / "own.py")
            Path(module.__file__).write_text(source)
        monkeypatch.setitem(sys.modules, "own", module)
        exec(source, vars(module))
        assert all(key in row for row in rows_in(export(corpus, tmp_path / "out", module.Lines())))


def test_a_class_in_the_users_script_runs_on_ray(shared_ray, tmp_path, corpus, shards):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", corpus.path, tmp_path / "out", shared_ray]
    assert subprocess.check_output(command, text=True).split() == ["ray"]
    assert rows_in(tmp_path / "out") == [{"ids": ids} for ids in documents_of(shards) if ids]
    assert subprocess.check_output(command, text=True).split() == ["None"]


class Lazy(JsonLines):
    def write(self, documents, files):
        yield from documents


class NoComma(JsonLines):
    suffixes = ".jsonl"


@pytest.mark.parametrize(
    ("to", "options", "message"),
    [
        (Export(), {}, "Export has no method write"),
        (JsonLines, {}, "`to` must be"),
        (NoComma(), {}, "NoComma.suffixes must list"),
        (Lazy(), {}, "Lazy.write returned before it had read all"),
        (JsonLines(extra=print), {}, "JsonLines.extra is a setting, so it must fit in JSON"),
        (JsonLines(shard_tokens=0), {}, "`shard_tokens` must be a whole number"),
        (Megatron(), {"shard_tokens": 5}, "`shard_tokens` goes only with a format's name"),
        (Datatrove(tokenizer_name=3), {}, "`tokenizer_name` must be a name"),
        ("olmo", {"tokenizer_name": "x"}, '`tokenizer_name` is not for `to="olmo"`, only for datatrove'),
    ],
)
def test_a_slip_is_refused_with_its_cause(tmp_path, corpus, to, options, message):
    with pytest.raises(RayprepError, match=message):
        export(corpus, tmp_path / "out", to, **options)
    assert not names_in(tmp_path / "out")
