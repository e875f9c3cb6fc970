"""Inputs that are incomplete, doubled or ambiguous are refused, and the way on that is named works."""

import re
from pathlib import Path

import datasets
import huggingface_hub
import pytest

import rayprep
from rayprep.errors import RayprepError
from rayprep.sources.discover import discover
from rayprep.sources.shard import ReadOptions
from tests.hub import ROOT
from tests.sources.reading import advised, column, write
from tests.sources.well_known import DATASETS, card, contents, download, files_of, make, pushed
from tests.tiny import count, tokenize


def found(inputs):
    return discover(inputs, ReadOptions())


def refused(inputs, message, **options):
    with pytest.raises(RayprepError, match=message) as refusal:
        count(inputs, **options)
    return refusal


def read(inputs, **options):
    """The texts of an input that needs no flag."""
    count(inputs, **options)
    return sorted(column(inputs, **options))


@pytest.mark.parametrize(
    "name", ["fineweb-edu", "dolma", "dclm", "the-stack", "tulu", "openhermes", "humaneval"]
)
def test_a_dataset_of_one_config_and_one_split_is_ordinary(tmp_path, name):
    inputs = found(folder := download(tmp_path, name))
    assert (inputs.splits, inputs.mixing, inputs.warnings) == ({}, None, [])
    assert read(folder) == sorted(DATASETS[name][1])


@pytest.mark.parametrize("name", ["fineweb", "c4", "wikitext", "wikipedia", "tinystories", "gsm8k", "mmlu"])
def test_each_config_is_offered_with_the_files_that_datasets_reads(tmp_path, name):
    folder = download(tmp_path, name)
    refused(tmp_path, "may hold the same documents")
    lines = re.findall(r"^  (\S+): '(.*)'$", str(refused(folder, "config").value), re.MULTILINE)
    assert sorted(config for config, _ in lines) == sorted(re.findall("config_name: (.*)", DATASETS[name][0]))
    for config, glob in lines:
        splits = datasets.load_dataset_builder(
            str(folder), config, cache_dir=tmp_path / ".c"
        ).config.data_files
        wanted = [split for split in splits if "train" in split] or splits
        files = sorted(path.removeprefix(f"{folder}/") for split in wanted for path in splits[split])
        assert read(glob) == files
        assert not found(glob).mixing


def test_a_glob_may_choose_several_configs_but_not_sweep_them_up(tmp_path):
    folder = download(tmp_path, "fineweb")
    for inputs in folder / "**/*.parquet", sorted(folder.iterdir()):
        refused(inputs, "4 configs")
    assert len(read(folder / "data/**/*.parquet")) == 4
    assert read(download(tmp_path, "wikipedia") / "*/*.parquet") == sorted(DATASETS["wikipedia"][1])


def test_a_repository_on_the_hub_and_in_its_cache(empty_hub, tmp_path):
    empty_hub.commit(files_of(*DATASETS["fineweb"]))
    default, sample, *_ = advised(refused(ROOT, "4 configs"))
    assert read(default) + read(sample) == DATASETS["fineweb"][1]
    empty_hub.branches.clear()
    empty_hub.commit(files_of(None, ["en/train.jsonl", "en/test.jsonl"]))
    assert f"Give '{ROOT}/en/train.jsonl' instead" in found(ROOT).mixing
    make(tmp_path / "datasets--me--corpus/snapshots/12", ["en/train.jsonl", "en/test.jsonl"])
    assert found(tmp_path).mixing


@pytest.mark.parametrize(
    "configs",
    [
        "[{config_name: a, data_dir: data}, {config_name: b, data_dir: data/sample, data_files: b.jsonl}]",
        "[{config_name: a, data_files: ['./data/**']}, {config_name: b, data_files: 'data/sample/*'}]",
        "[{config_name: stale, data_files: 'gone/*'}]",
        "[a, b]",
        "{broken: [",
    ],
)
def test_a_card_that_has_all_files_in_one_config_or_says_nothing(tmp_path, configs):
    paths = ["data/a.jsonl", "data/sample/b.jsonl"]
    assert read(make(tmp_path, paths, f"---\nconfigs: {configs}\n---\n")) == paths


def test_a_cards_glob_takes_no_folder(tmp_path):
    text = card(full={"train": "data/*"}, sample={"train": "data/sample/*"}).replace("\n", "\r\n")
    make(tmp_path / "[a]", ["data/a.jsonl", "data/b.jsonl", "data/sample/a.jsonl"], "\ufeff" + text)
    *full, sample = advised(refused(tmp_path / "[a]", "2 configs"))
    assert (read(full), read(sample)) == (["data/a.jsonl", "data/b.jsonl"], ["data/sample/a.jsonl"])


@pytest.mark.parametrize(
    "paths",
    [
        ["train.jsonl", "train.parquet"],
        ["a.jsonl", "a.jsonl.gz"],
        ["jsonl/a.jsonl", "parquet/a.parquet"],
        ["data/a.json", "data_parquet/a.parquet"],
        ["alpaca.json", "data/train-00000-of-00001-a09b74b3ef9c3b56.parquet"],
    ],
)
def test_one_dataset_in_two_formats(tmp_path, paths):
    texts = ["one", "three", "two"]
    for path in paths:
        write(tmp_path / path, contents(path, texts))
    assert [read(glob) for glob in advised(refused(tmp_path, "in two formats"))] == [texts, texts]


def test_two_datasets_in_two_formats_are_read(tmp_path):
    for path in "web/part-0.jsonl", "books/part-0.parquet":
        write(tmp_path / path, contents(path, ["", "The same licence.", path]))
    assert len(read(tmp_path)) == 6


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        *(("a.txt", f"{it}.txt") for it in ("a (1)", "a - Copy (2)", "a copy 2", "a (copy)", "Copy of a")),
        ("a (1).txt", "a (2).txt"),
        ("data/a.txt", "data (1)/a.txt"),
    ],
)
def test_a_second_download(tmp_path, original, copy):
    for name in original, copy, "x/terms.txt", "y/terms.txt":
        write(tmp_path / name, b"one")
    refused(tmp_path, re.escape(f"{copy} seems to be a copy of {original}"))
    write(tmp_path / copy, b"two")
    assert read(tmp_path) == ["one", "one", "one", "two"]


@pytest.mark.parametrize(
    "metadata",
    [
        "configs: [{config_name: default}, {config_name: sample, data_files: 'sample/*'}]",
        "dataset_info: [{config_name: full}, {config_name: sample}]",
    ],
)
def test_a_sample_beside_a_config_that_names_no_files(tmp_path, metadata):
    make(tmp_path, paths := ["full/a.jsonl", "sample/b.jsonl"], f"---\n{metadata}\n---\n")
    assert [read(glob) for glob in advised(refused(tmp_path, "2 configs"))] == [[path] for path in paths]


@pytest.mark.parametrize("fault", ["web/part-2.gz", "web/x-0-of-2.jsonl"])
def test_the_advised_glob_leaves_out_no_other_data(tmp_path, fault):
    paths = ["books/x.txt", "web/part-1.jsonl", "wiki/y.jsonl.gz"]
    (glob,) = advised(refused(make(tmp_path, [*paths, fault]), "in place of the folder"))
    assert read(glob) == sorted(paths + [fault] * fault.endswith("jsonl"))
    assert read(advised(refused(tmp_path / "w*", "in place of the folder"))) == read(glob)[1:]
    assert advised(refused(make(tmp_path, ["words.txt"]) / "w*", "a glob that matches")) == []


def test_a_link_to_a_folder_that_is_read_anyway(tmp_path):
    (make(tmp_path, ["v2/a.jsonl"]) / "latest").symlink_to("v2")
    refused(tmp_path, "are one folder")
    assert read(tmp_path / "latest") == ["v2/a.jsonl"]


@pytest.mark.parametrize("again", [{"total": 3}, {"total": 2, "hash": "-0123abcd0123abcd"}])
def test_a_series_that_was_pushed_over_another(tmp_path, again):
    refused(
        make(tmp_path, pushed("data", "train", total=2) + pushed("data", "train", **again)), "two versions"
    )


@pytest.mark.parametrize(
    ("paths", "missing"),
    [
        (pushed("data", "train", total=3)[:2], "train-00002-of-00003"),
        ([f"train-0000{n}-of-00003-{n}0a1b2c3d4e5f607.parquet" for n in (0, 2)], "train-00001-of-00003"),
        (["part_1_of_3.jsonl", "part_3_of_3.jsonl"], "part_2_of_3"),
        (["c4-train.00000-of-01024.json.gz"], r"c4-train\.00001-of-01024, .*, 1,020 more"),
        ([f"shard_0000{n}-of-00003.jsonl" for n in (0, 1, 3)], "shard_00002-of-00003"),
        (["01_of_03_Intro.txt", "02_of_03_Middle.txt"], "0[03]_of_03"),
        (["a-0-of-2.en.jsonl", "a-1-of-2.en.jsonl", "a-0-of-2.de.jsonl"], "a-1-of-2"),
        (["x-0-of-999999999.jsonl"], "x-1-of-999999999"),
        ([*pushed("en", "train", total=2), pushed("de", "train", total=2)[0]], "train-00001-of-00002"),
    ],
)
def test_a_gap_in_numbered_files(tmp_path, paths, missing):
    (glob,) = advised(refused(make(tmp_path, paths), f"is incomplete: it lacks {missing}"))
    assert read(glob) == sorted(paths)
    assert re.search(missing, *found(glob).warnings)
    assert not found(tmp_path / paths[0]).warnings


@pytest.mark.parametrize("place", ["local_dir", "cache_dir"])
def test_a_download_that_was_stopped(empty_hub, tmp_path, place):
    def download_only(*paths):
        """The client stores its listing first. The imitation of the hub serves files only in ranges."""
        options = {"repo_type": "dataset", "endpoint": empty_hub.url, "allow_patterns": [], place: tmp_path}
        return make(Path(huggingface_hub.snapshot_download("me/corpus", **options)), paths)

    paths = DATASETS["fineweb"][1]
    empty_hub.branches.clear()
    empty_hub.commit(files_of(None, paths))
    folder = download_only(*paths[:3])
    for inputs in folder, folder / "data/CC-MAIN-2024-10":
        refusal = refused(inputs, r"2024-10 is incomplete: it lacks 000_00001\.parquet")
    assert read(advised(refusal)) == paths[2:3]
    assert read(download_only(*paths[:4])) == paths[:4]


def test_a_file_that_a_card_lists(tmp_path):
    text = card(default={"train": ["a.jsonl", "b.jsonl"], "test": "c.jsonl"})
    refused(make(tmp_path, ["a.jsonl"], text), r"it lacks b\.jsonl\. ")
    assert len(read(make(tmp_path, ["b.jsonl"]))) == 2


SERIES = ["part-0.jsonl.gz", "part-1.jsonl.gz"]


@pytest.mark.parametrize(
    "stray",
    [
        *("part-4.gz", "part-4.jsonl.lz4", "part-4", "part-4.tar.gz", "2025/part-0.gz"),
        *("part-4.jsonl.gz.part", "part-4.jsonl.gz.crdownload", "part-4.jsonl.gz.6eF5b5da"),
        *("part-4.jsonl.gz_.gstmp", "part-1.jsonl.gz.aria2", "books.jsonl.br", "books.csv.zip"),
    ],
)
def test_a_file_of_the_data_is_never_left_out(tmp_path, stray):
    write(make(tmp_path, SERIES) / stray)
    refusal = refused(tmp_path, f"{re.escape(stray)} looks like part of the data")
    assert read(advised(refusal)) == SERIES


@pytest.mark.parametrize(
    ("paths", "others"),
    [
        (SERIES, ["part-0.jsonl.gz.md5", "part-1.jsonl.gz.part", "part-1.npy", "part-7.log", "images.zip"]),
        (SERIES, ["part-4.jsonl.gz.bak", "config.json.example", "raw/part-4.pdf", "urls.txt", "LICENSE"]),
        (["1.txt", "2.txt", "Best-2-of-3.txt", "top-10-of-2020.txt"], ["3.jpg"]),
        (["books/a.jsonl", "web.jsonl"], ["books.jsonl.zip", "web.jsonl.zip"]),
        (["a/part-0-of-2.jsonl", "b/part-1-of-2.jsonl", "x-1-of-2.jsonl", "x-2-of-2.jsonl"], []),
        (["part-0.jsonl", "part-2.jsonl"], ["part-3.done", "part-4.jsonl.lock"]),
        (["01_of_03_Intro.txt", "02_of_03_Middle.txt", "03_of_03_End.txt"], []),
        (["part-00000-of-00002-x7Kq.jsonl", "part-00001-of-00002-Zp3m.jsonl"], []),
        (["page1.txt", "page2.txt"], [f"page3.{it}" for it in ("md", "xlsx", "html", "pdf", "tif", "m4a")]),
        (["parquet/2020.parquet", "json/2020.json"], []),
    ],
)
def test_ordinary_folders_run(tmp_path, paths, others):
    for name in others:
        write(tmp_path / name)
    assert read(make(tmp_path, paths)) == sorted(paths)


def test_a_benchmark_may_have_configs_and_splits_but_no_gap(tmp_path):
    corpus = tokenize(make(tmp_path / "in", ["a.jsonl"]), tmp_path / "tokens")

    def decontaminate(output):
        return rayprep.decontaminate(corpus, output, benchmark=tmp_path / "b", workers=0, progress=False)

    paths = [*pushed("main", "train", "test", total=2), *pushed("socratic", "test")]
    for number, path in enumerate(paths):
        question = (
            f"Question {number} asks how many of the red and green apples are left in the basket at noon"
        )
        write(tmp_path / "b" / path, contents(path, [question]))
    write(tmp_path / "b/README.md", DATASETS["gsm8k"][0])
    assert len(decontaminate(tmp_path / "clean").summary["benchmarks"]) == 5
    (tmp_path / "b" / paths[3]).unlink()
    with pytest.raises(RayprepError, match="is incomplete"):
        decontaminate(tmp_path / "other")
