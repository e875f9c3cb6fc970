import json
import os
import pickle
import threading

import numpy as np
import pytest
import xxhash

import rayprep
from rayprep import DamagedCorpusError, RayprepError
from rayprep.corpus.scanner import CorpusScanner
from rayprep.documents import Documents
from tests.corpora import write_corpus
from tests.texts import contents, write_jsonl
from tests.tiny import flip, identities, rewritten, tokenize

DAMAGE = {
    "checksum": flip,
    "bytes, not": lambda path: os.truncate(path, path.stat().st_size - 1),
    "has 0 bytes": lambda path: path.write_bytes(b""),
    "missing": os.unlink,
}


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("cause", DAMAGE)
def test_each_damaged_file_is_named_and_only_its_shard_is_rebuilt(tmp_path, out, cause):
    suffixes = {"a": ".bin", "b": ".idx", "c": ".mask", "d": ".parquet", "e": ".skipped.jsonl"}
    for name in [*suffixes, "whole"]:
        write_jsonl(tmp_path / "in" / f"{name}.jsonl", [{"q": name, "a": "yes"}, {"q": 5, "a": "bad"}])
    options = {"prompt_field": "q", "completion_field": "a", "keep": "a", "on_error": "skip"}
    rayprep.verify(tokenize(tmp_path / "in", out, **options))
    expected, before, shared = contents(out), identities(out), ["counts.npy", "tokenizer/tokenizer.json"]
    for file in [*map("".join, suffixes.items()), *shared]:
        DAMAGE[cause](out / file)

    with pytest.raises(DamagedCorpusError, match="repair=True") as raised:
        rayprep.verify(out)
    problems = pickle.loads(pickle.dumps(raised.value)).problems
    assert list(problems) == sorted([*suffixes, *shared])
    assert all(cause in problem for problem in problems.values())

    tokenize(tmp_path / "in", out, repair=True, **options)
    assert rewritten(out, before) == list(suffixes)
    assert contents(out) == expected


@pytest.mark.parametrize(
    ("suffix", "at", "problem"),
    [
        (".bin", 0, {"counts.npy": "differs from a count of the tokens"}),
        (".bin", 1, {"part-00000": "it holds an id outside the vocabulary"}),
        *[
            (".idx", at, {"part-00000": "its index, its tokens and the manifest disagree"})
            for at in (0, 25, 34, 50)
        ],
    ],
)
def test_damage_that_a_checksum_was_made_to_fit_is_found(out, suffix, at, problem):
    write_corpus(out, [[[2, 3], [4]]], vocab_size=10)
    file = out / f"part-00000{suffix}"
    flip(file, at)
    checksum = xxhash.xxh3_64_hexdigest(file.read_bytes())
    edit_manifest(out, lambda manifest: manifest["shards"][0]["files"][suffix].update(xxh3=checksum))
    with pytest.raises(DamagedCorpusError) as raised:
        rayprep.verify(out)
    assert raised.value.problems == problem


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda manifest: manifest["shards"].pop(), "not the sum of its shards"),
        (lambda manifest: manifest["shards"][0]["files"].pop(".idx"), "leaves out a file"),
        (lambda manifest: manifest["shards"][0].update(name="../a"), "outside its folder"),
        (lambda manifest: manifest["tokenizer"].update(vocab_size=70_000), "dtype does not fit"),
        (lambda manifest: manifest.update(kind="images"), "this version of rayprep.*'images'.*kind"),
        (dict.clear, "missing required field"),
    ],
)
def test_a_damaged_manifest_is_refused_and_then_rebuilt(shards, out, edit, cause):
    tokenize(shards, out)
    expected = contents(out)
    edit_manifest(out, edit)
    with pytest.raises(
        RayprepError, match=f"(?s)manifest.json is damaged.*{cause}.*command that made it again"
    ):
        rayprep.load(out)
    assert tokenize(shards, out).summary["num_shards_reused"] == 3
    assert contents(out) == expected


def test_a_newer_format_is_refused_and_left_alone(shards, out):
    tokenize(shards, out)
    for name in "manifest.json", "__rayprep__/job.json":
        (out / name).write_text('{"format_version": 2, "shards": "in another form"}')
    before = identities(out)
    for use in rayprep.load, rayprep.verify, lambda path: tokenize(shards, path, overwrite=True):
        with pytest.raises(RayprepError, match=r"format version 2.*upgrade rayprep"):
            use(out)
    assert identities(out) == before


def test_a_failure_stops_the_other_threads(out, monkeypatch):
    write_corpus(out, [[[1]], [[2]]])
    reading, read_to_the_end = threading.Event(), []

    def chunks(scanner, shard, numbers):
        if shard.name == "part-00000":
            reading.wait()
            raise KeyboardInterrupt
        reading.set()
        yield from ((Documents(np.ones(1, "<u2"), np.ones(1, int)), None) for _ in range(1_000_000))
        read_to_the_end.append(shard)

    monkeypatch.setattr(CorpusScanner, "shard_chunks", chunks)
    with pytest.raises(KeyboardInterrupt):
        rayprep.verify(out)
    assert not read_to_the_end


@pytest.mark.usefixtures("shared_ray")
def test_ray_actors_check_the_shards(tmp_path, out, monkeypatch):
    for name in "abc":
        write_jsonl(tmp_path / "in" / f"{name}.jsonl", [{"text": name}])
    tokenize(tmp_path / "in", out)
    monkeypatch.setattr(CorpusScanner, "lengths", None)  # The driver could now check no shard by itself.
    rayprep.verify(out, workers=2)
    flip(out / "b.bin")
    with pytest.raises(DamagedCorpusError) as raised:
        rayprep.verify(out, workers=2)
    assert list(raised.value.problems) == ["b"]
