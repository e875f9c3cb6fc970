import functools
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, interleave_datasets
from tokenizers import Regex, pre_tokenizers
from transformers import AutoTokenizer

import rayprep
from rayprep import RayprepError
from rayprep.storage import STATE, RunningHash
from tests.texts import contents, write_jsonl
from tests.tiny import TINY, documents, flip, identities, ids_of, rewritten, tokenize
from tests.tokenizers_used import GPT2, auto


def unbroken(inputs, tmp_path, **options):
    tokenize(inputs, tmp_path / "unbroken", **options)
    return contents(tmp_path / "unbroken")


def test_only_new_and_changed_inputs_are_done(shards, out, tmp_path):
    tokenize(shards, out)
    before, status = identities(out), (shards / "part-001.jsonl").stat()
    os.utime(shards / "part-000.jsonl", (0, 0))
    write_jsonl(shards / "part-001.jsonl", ["another size, at the same time"])
    os.utime(shards / "part-001.jsonl", ns=(status.st_atime_ns, status.st_mtime_ns))
    write_jsonl(shards / "new.jsonl", ["new"])

    assert tokenize(shards, out).summary["num_shards_reused"] == 1
    assert rewritten(out, before) == ["new", "part-000", "part-001"]
    assert contents(out) == unbroken(shards, tmp_path)


def test_inputs_and_output_may_move_and_options_that_change_no_byte_may_differ(shards, out, tmp_path):
    tokenize(shards, out)
    shards, out = shards.rename(tmp_path / "moved-in"), out.rename(tmp_path / "moved-out")
    options = {"engine": "reference", "on_error": "skip", "max_record_mb": 1, "encoding": "UTF8"}
    assert tokenize(shards, out, text_field="text", **options).summary["num_shards_reused"] == 3


def test_a_run_with_nothing_to_do_cannot_unfinish_the_corpus(shards, out, texts, monkeypatch):
    tokenize(shards, out)
    monkeypatch.setattr("rayprep.commands.tokenize.job.finish_corpus", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tokenize(shards, out)
    assert documents(rayprep.verify(out)) == ids_of(texts)


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize("place", ["another folder", "the same path", "a file that was edited"])
def test_an_input_of_the_same_name_size_and_time_is_known_by_its_contents(tmp_path, out, place):
    old, new = (write_jsonl(tmp_path / name / "a.jsonl", [name]) for name in ("old", "new"))
    for file in old, new:
        os.utime(file, (0, 0))
    tokenize(old, out)
    if place == "the same path":
        new = new.replace(old)
    elif place == "a file that was edited":
        os.utime(new := write_jsonl(old, ["new"]), (0, 0))
    assert documents(tokenize(new, out)) == ids_of(["new"])


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet", "a.csv", "a.txt"])
def test_a_copy_is_recognized_however_much_its_reader_took(tmp_path, out, name):
    file = tmp_path / name
    if name.endswith("parquet"):
        pq.write_table(pa.table({"text": ["word"] * 9000, "unread": range(9000)}), file)
    else:
        with pa.output_stream(file) as stream:
            stream.write(b'{"text": "word"}\n' * 9000 if "json" in name else b"text\n" * 30_000)
    for limit in None, 2:
        tokenize(file, out, limit=limit, overwrite=True)
        (tmp_path / str(limit)).mkdir()
        copy = shutil.copy2(file, tmp_path / str(limit))
        assert tokenize(copy, out, limit=limit).summary["num_shards_reused"] == 1


def test_the_same_bytes_under_another_suffix_are_read_again(tmp_path, out):
    file = write_jsonl(tmp_path / "a.jsonl", ["one"])
    tokenize(file, out)
    assert documents(tokenize(file.rename(tmp_path / "a.txt"), out)) == ids_of(['{"text": "one"}\n'])


def test_copied_inputs_are_read_once_and_untouched_ones_never(shards, out, tmp_path, monkeypatch):
    tokenize(shards, out)
    copy, hashed = shutil.copytree(shards, tmp_path / "copy"), []
    open_ = RunningHash.open
    monkeypatch.setattr(RunningHash, "open", lambda running: hashed.append(running) or open_(running))
    monkeypatch.setattr("rayprep.sources.files.FileShard.read", interrupt)
    for inputs, num_hashed in (shards, 0), (copy, 3), (copy, 3):
        assert tokenize(inputs, out).summary["num_shards_reused"] == 3
        assert len(hashed) == num_hashed


@pytest.mark.parametrize("lose_receipts", [False, True])
def test_a_missing_input_is_refused_unless_pruned(shards, out, tmp_path, lose_receipts):
    gone = write_jsonl(shards / "deep" / "er" / "gone.jsonl", ["gone"])
    tokenize(shards, out)
    gone.unlink()
    if lose_receipts:
        shutil.rmtree(out / STATE / "receipts")
    before = identities(out)
    with pytest.raises(RayprepError, match=r"missing \(deep/er/gone\).*prune=True"):
        tokenize(shards, out)
    assert identities(out) == before

    tokenize(shards, out, prune=True)
    assert contents(out) == unbroken(shards, tmp_path)
    assert not (out / "deep").exists()


@pytest.mark.parametrize(
    "source",
    [
        lambda texts: {"a": lambda: texts},
        lambda texts: Dataset.from_dict({"text": texts}),
        lambda texts: Dataset.from_dict({"text": texts}).to_iterable_dataset(),
    ],
    ids=["callable", "Dataset", "IterableDataset"],
)
def test_objects_resume_only_under_the_same_fingerprint(source, out):
    def stored(text, **options):
        return documents(tokenize(source([text]), out, **options))

    assert stored("one") == ids_of(["one"])
    assert stored("two") == ids_of(["two"])
    assert stored("three", fingerprint="v1") == ids_of(["three"])
    # The rows of a Dataset are compared, and the other objects are taken on trust.
    is_compared = isinstance(source(["a"]), Dataset)
    assert stored("other", fingerprint="v1") == ids_of(["other" if is_compared else "three"])
    assert stored("four", fingerprint="v2") == ids_of(["four"])
    assert stored("five") == ids_of(["five"])
    with pytest.raises(RayprepError, match="`fingerprint` must be a string"):
        stored("six", fingerprint=3)


@pytest.mark.parametrize(
    "shuffled",
    [
        lambda data, seed: data.shuffle(seed=seed),
        lambda data, seed: data.shuffle(seed=seed).to_iterable_dataset(num_shards=3),
        lambda data, seed: data.to_iterable_dataset(num_shards=3).shuffle(seed=seed),
        lambda data, seed: interleave_datasets([data.to_iterable_dataset()] * 2, [0.5, 0.5], seed=seed),
    ],
    ids=["Dataset", "source", "IterableDataset", "interleaved"],
)
def test_a_dataset_in_another_order_is_not_resumed(shuffled, out, tmp_path):
    def run(seed, output=out):
        data = Dataset.from_dict({"text": list(map(str, range(30)))})
        return tokenize(shuffled(data, seed), output, fingerprint="v1")

    run(1)
    assert run(1).summary["num_shards_reused"] == len(run(1).shards)
    assert documents(run(2)) == documents(run(2, tmp_path / "fresh"))
    assert [run(None).summary["num_shards_reused"] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"no_eos": True}, r"ids after a document: \[0\] there, \[\] now"),
        ({"eos_token": "a"}, "ids after a document"),
        ({"split_special_tokens": True}, "split special tokens: False there, True now"),
        ({"text_field": "title"}, "text field: 'text' there, 'title' now"),
        ({"keep": "title"}, r"keep: \[\] there, \['title'\] now"),
        ({"encoding": "cp1252"}, "encoding: 'utf-8' there, 'cp1252' now"),
        ({"prompt_field": "title", "completion_field": "text"}, "prompt field: None there"),
        ({"tokenizer": GPT2}, r"tokenizer: tokenizer \(\w+\) there, openai-community/gpt2 \(\w+\) now"),
    ],
)
def test_other_settings_are_refused_with_what_differs(tmp_path, out, options, difference):
    file = write_jsonl(tmp_path / "a.jsonl", [{"title": "A title", "text": "A text"}])
    tokenize(file, out)
    before = identities(out)
    with pytest.raises(RayprepError, match=f"(?s){difference}.*overwrite=True"):
        tokenize(file, out, **options)
    assert identities(out) == before


@pytest.mark.slow
def test_a_tokenizer_is_the_same_by_name_by_object_and_by_its_stored_copy(shards, out):
    tokenize(shards, out, tokenizer=GPT2)
    for tokenizer in auto(GPT2), out / "tokenizer":
        assert tokenize(shards, out, tokenizer=tokenizer).summary["num_shards_reused"] == 3


def test_a_run_that_finished_nothing_does_not_bind_the_next(tmp_path, out):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": 1, "body": "A text"}])
    with pytest.raises(RayprepError, match="not text"):
        tokenize(file, out)
    assert documents(tokenize(file, out, text_field="body")) == ids_of(["A text"])


def test_a_shard_with_skipped_records_does_not_pass_a_strict_run(shards, out):
    write_jsonl(shards / "bad.jsonl", ["good", {"text": 5}])
    tokenize(shards, out, on_error="skip")
    with pytest.raises(RayprepError, match=r"bad\.jsonl line 2"):
        tokenize(shards, out)
    write_jsonl(shards / "bad.jsonl", ["good", "mended"])
    assert tokenize(shards, out).summary["num_shards_reused"] == 3
    assert not (out / "bad.skipped.jsonl").exists()


@pytest.mark.parametrize("at", [0, 30, 200, -100])
def test_a_damaged_receipt_only_costs_its_shard(shards, out, at):
    tokenize(shards, out)
    expected = contents(out)
    flip(min((out / STATE / "receipts").iterdir()), at)
    assert tokenize(shards, out).summary["num_shards_reused"] == 2
    assert contents(out) == expected


def test_shards_that_a_corrected_rule_may_change_are_done_again(tmp_path, monkeypatch):
    write_jsonl(tmp_path / "in" / "good.jsonl", ["good", {"text": 5}])
    write_jsonl(tmp_path / "in" / "skipped.jsonl", [{"text": 5}])
    uncommon = AutoTokenizer.from_pretrained(TINY)
    steps = [
        pre_tokenizers.Split(Regex(r"\s+|\S+"), "isolated"),
        pre_tokenizers.ByteLevel(False, use_regex=False),
    ]
    uncommon.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    for name, tokenizer, num_unaffected in ("common", TINY, 1), ("uncommon", uncommon, 0):
        run = functools.partial(
            tokenize, tmp_path / "in", tmp_path / name, tokenizer=tokenizer, on_error="skip"
        )
        with monkeypatch.context() as patch:
            patch.setattr("rayprep.work.publishing.RULES_VERSION", 0)
            run()
        assert [run().summary["num_shards_reused"] for _ in range(2)] == [num_unaffected, 2]
