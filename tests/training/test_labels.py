"""Packing counts the supervised tokens that it loses and the rows without a label, and warns of both."""

import pickle
import re
from random import Random

import msgspec
import pytest
from typer.testing import CliRunner

import rayprep
from rayprep import Loader, PackedDataset
from rayprep.cli.commands import app
from rayprep.corpus.files import ShardFiles
from rayprep.training import shared_plan, token_view
from tests.commands.stream import expected
from tests.corpora import write_corpus
from tests.packing import reference
from tests.texts import write_jsonl
from tests.tiny import TINY, flip, tokenize
from tests.training.random_corpus import write_random

PAIR = {"prompt_field": "prompt", "completion_field": "completion"}
SHORT, LONG = {"prompt": "Hi", "completion": " there"}, {"prompt": "word " * 100, "completion": "yes"}
KEEP = {"drop_unlabeled": False}
LOST = r'loses \d+ supervised tokens, first in document 2 of shard "b"\. Raise `seq_len`'
UNLABELED = r'leaves 1 row without a label, first that of document 2 of shard "b"\..*`drop_unlabeled=False`'


@pytest.fixture
def inputs(tmp_path):
    empty = {"prompt": "", "completion": ""}
    return [
        write_jsonl(tmp_path / "a.jsonl", [SHORT]),
        write_jsonl(tmp_path / "b.jsonl", [empty, SHORT, LONG]),
    ]


@pytest.fixture
def corpus(tmp_path, inputs):
    return tokenize(inputs, tmp_path / "tokens", **PAIR)


def assert_both(found):
    lost, unlabeled = found
    assert re.search(LOST, lost)
    assert re.search(UNLABELED, unlabeled)


def test_a_dataset_counts_and_warns_of_a_prompt_that_fills_its_row(corpus):
    with pytest.warns(UserWarning, match="Packing into rows of 64 tokens") as caught:
        stats = PackedDataset(corpus, seq_len=64, **KEEP).stats
    assert_both(str(warning.message) for warning in caught)
    assert caught[0].filename == __file__
    assert (stats.truncated_supervised_tokens, stats.unlabeled_rows) == (corpus.mask(3).sum(), 1)
    assert (stats.first_losing_document, stats.first_unlabeled_document) == (3, 3)


@pytest.mark.filterwarnings("error")
def test_nothing_is_said_if_nothing_is_lost(corpus):
    stats = PackedDataset(corpus, seq_len=1024).stats
    assert (stats.unlabeled_rows, stats.first_losing_document) == (0, None)


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_streams_summary_has_both_warnings(corpus, inputs, is_stored):
    source, options = (corpus, {}) if is_stored else (inputs, PAIR | {"tokenizer": TINY})
    batches = rayprep.stream(source, seq_len=64, batch_size=1, workers=0, **options, **KEEP)
    assert sum((batch["labels"] == -100).all() for batch in batches) == batches.summary["unlabeled_rows"] == 1
    assert_both(batches.summary["warnings"])


def test_a_stream_on_ray_has_them_too(shared_ray, inputs):
    batches = rayprep.stream(inputs, tokenizer=TINY, seq_len=64, batch_size=1, workers=1, **PAIR, **KEEP)
    assert len(list(batches)) == 2
    assert_both(batches.summary["warnings"])


def test_pack_writes_rows_without_a_label_again_by_default(corpus, tmp_path):
    assert_both(rayprep.pack(corpus, tmp_path / "some", seq_len=64, workers=0, **KEEP)["warnings"])
    command = ["pack", corpus.path, "--seq-len", "64", "--workers", "0", "-o", f"{tmp_path}/some"]
    printed = CliRunner().invoke(app, command).stdout
    assert f"{len(corpus[3])} tokens, from 1 document; {corpus.mask(3).sum()} supervised" in printed
    assert "Wrote 1 row" in printed
    with pytest.raises(rayprep.RayprepError, match="other settings"):
        rayprep.pack(corpus, tmp_path / "some", seq_len=64, drop_unlabeled=True, workers=0)


@pytest.mark.parametrize("long_documents", ["truncate", "drop"])
@pytest.mark.parametrize("seed", range(8))
def test_the_option_packs_only_the_documents_with_a_label(tmp_path, monkeypatch, seed, long_documents):
    monkeypatch.setattr(token_view, "READ_TOKENS", 16)
    monkeypatch.setattr(shared_plan, "MIN_PIECES", seed % 2 * 1000)
    corpus, documents, masks = write_random(tmp_path, Random(seed), has_masks=True)
    options = {"seq_len": 4, "long_documents": long_documents}
    assert PackedDataset(corpus, **options, **KEEP).stats.unlabeled_rows

    left = [ids if any(mask[1:4]) else [] for ids, mask in zip(documents, masks, strict=True)]
    packing = {"strategy": "best-fit", "long_documents": long_documents}
    packing["masks"] = [mask[: len(ids)] for ids, mask in zip(left, masks, strict=True)]
    rows = pickle.loads(pickle.dumps(PackedDataset(corpus, drop_unlabeled=True, **options)))
    batches = rayprep.stream(corpus, batch_size=1, workers=0, drop_unlabeled=True, **options)
    for found in Loader(rows, batch_size=1, shuffle=False), batches:
        expected.assert_batches(found, expected.batches(left, 4, 1, pad_id=7, **packing))

    stats = msgspec.structs.asdict(rows.stats)
    assert stats.items() <= batches.summary.items()
    assert (
        reference.label_stats(documents, masks, reference.pack(left, 4, **packing)).items() <= stats.items()
    )
    assert stats["kept_tokens"] + stats["truncated_tokens"] + stats["dropped_tokens"] == corpus.num_tokens


def test_the_sides_of_a_split_share_the_counts(tmp_path):
    corpus = write_random(tmp_path, Random(1), has_masks=True)[0]
    whole = PackedDataset(corpus, seq_len=4, **KEEP)
    sides = whole.split(validation=0.4)
    for side in sides:
        assert side.stats.unlabeled_rows == sum((row["labels"] == -100).all() for row in side)
    lost = [rows.stats.truncated_supervised_tokens for rows in (whole, *sides)]
    assert lost[0] == lost[1] + lost[2]
    assert whole.stats.first_losing_document == min(side.stats.first_losing_document for side in sides)


def test_a_stored_plan_is_not_shared_by_corpora_that_differ_only_in_their_masks(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_plan, "MIN_PIECES", 0)
    corpora = [write_corpus(tmp_path / str(bit), [[[1, 2, 3]]], masks=[[[0, bit, 1]]]) for bit in (0, 1)]
    assert [PackedDataset(corpus, seq_len=2, **KEEP).stats.unlabeled_rows for corpus in corpora] == [1, 0]


def test_a_dataloaders_worker_does_not_read_the_masks_again(corpus, monkeypatch):
    rows = PackedDataset(corpus, seq_len=1024)
    monkeypatch.delattr(ShardFiles, "read")
    reference.assert_same(pickle.loads(pickle.dumps(rows))[0], rows[0])


def test_by_default_every_row_has_a_label_and_a_state_for_the_old_rows_names_its_argument(corpus):
    rows = PackedDataset(corpus, seq_len=64)
    assert [bool((row["labels"] != -100).any()) for row in pickle.loads(pickle.dumps(rows))] == [True]
    state = Loader(PackedDataset(corpus, seq_len=64, **KEEP), batch_size=1).state_dict()
    with pytest.raises(rayprep.RayprepError, match="continue with `drop_unlabeled=False`"):
        Loader(rows, batch_size=1).load_state_dict(state)


def test_rows_that_are_too_short_for_any_label_are_refused(corpus):
    with pytest.raises(rayprep.RayprepError, match="has a label in its first 1 tokens; raise `seq_len`"):
        PackedDataset(corpus, seq_len=1)


def test_rows_that_all_have_a_label_stay_as_they_were(tmp_path):
    corpus = write_corpus(tmp_path, [[[1, 2], [3, 4]]], masks=[[[0, 0], [0, 1]]])
    default, kept = (Loader(PackedDataset(corpus, seq_len=4, **it), batch_size=1) for it in ({}, KEEP))
    assert default.state_dict() == kept.state_dict()
    assert next(iter(default))["input_ids"].tolist() == [[1, 2, 3, 4]]


def test_a_damaged_mask_is_not_counted(corpus, tmp_path):
    flip(tmp_path / "tokens/b.mask")
    with pytest.raises(rayprep.DamagedCorpusError, match=r"b\.mask"):
        PackedDataset(tmp_path / "tokens", seq_len=64)


def test_the_report_gives_the_losses_and_the_stored_warnings(tmp_path):
    records = [SHORT, LONG | {"prompt": "word " * 400}]
    corpus = tokenize(write_jsonl(tmp_path / "a.jsonl", records), tmp_path / "tokens", limit=3, **PAIR)
    rayprep.report(corpus, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    cells = re.findall("<td>(.*)</td>", page.partition("<td>512</td>")[2].partition("</tr>")[0])
    assert re.fullmatch(rf"{corpus.mask(1).sum()} \(.*%\), first in document 1", cells[-2])
    assert cells[-1] == "1 (50.0%), first in document 1"
    assert "This is a trial: --limit" in page
