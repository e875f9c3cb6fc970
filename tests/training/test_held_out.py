"""Held-out documents stay held out, and a second mixture does not replay the first."""

import shutil
from pathlib import Path
from random import Random

import pytest

import rayprep
from rayprep import Loader, PackedDataset, RayprepError, mix
from tests.corpora import write_corpus
from tests.texts import write_jsonl
from tests.tiny import tokenize
from tests.training.batches import numbers

STORED = Path(__file__).parents[1] / "corpus/version1"


def sides(corpus, **options):
    """Return the first ids of the documents on each side. Each document is one row."""
    split = PackedDataset(corpus, seq_len=2).split(**{"validation": 0.1} | options)
    return [set(numbers(Loader(side, batch_size=len(side), shuffle=False))) for side in split]


def write(path, **shards):
    documents = [[[id_] * 2 if id_ else [] for id_ in ids] for ids in shards.values()]
    return write_corpus(path, documents, names=list(shards))


@pytest.mark.parametrize(("size", "share"), [(40, 0.2), (2500, 0.1), (8100, 0.01), (300, 0.8)])
def test_no_document_changes_sides_when_the_corpus_grows_or_is_cleaned(tmp_path, size, share):
    random, own, other = Random(size), range(1, size + 1), range(20_001, 20_100)
    before = sides(write(tmp_path / "before", b=own, c=other), validation=share)
    cleaned = [id_ * (random.random() < 0.8) for id_ in range(1, size + size // 3)]
    after = sides(write(tmp_path / "after", a=range(30_001, 30_050), b=cleaned, c=other), validation=share)
    assert before[1] & after[1]
    assert before[1].isdisjoint(after[0])
    assert before[0].isdisjoint(after[1])


def test_the_number_of_files_is_no_part_of_a_name(tmp_path):
    one = write(tmp_path / "one", **{"a-0-of-1": range(1, 100)})
    two = write(tmp_path / "two", **{"a-0-of-2": range(1, 100), "a-1-of-2": range(100, 200)})
    assert sides(one)[1] < sides(two)[1]


def test_a_blend_with_repeats_holds_out_what_its_source_does(tmp_path):
    corpus = write(tmp_path / "source", a=range(1, 200), b=range(200, 300))
    blended = rayprep.blend(corpus, tmp_path / "blend", tokens=2000, shard_tokens=700, workers=0)
    again = rayprep.blend(blended, tmp_path / "again", seed=1, workers=0)
    assert sides(blended) == sides(again) == sides(corpus)


@pytest.mark.parametrize("epochs", [1.3, 9])
def test_an_earlier_blend_keeps_its_training_side_and_holds_out_nothing_of_it(tmp_path, epochs):
    source = write(tmp_path / "source", a=range(1, 101))
    rayprep.blend(source, tmp_path / "blend", tokens=int(200 * epochs), workers=0)
    manifest = tmp_path / "blend/manifest.json"
    manifest.write_text(manifest.read_text().replace('"draws"', '"unknown"'))
    train, validation = PackedDataset(tmp_path / "blend", seq_len=2).split(validation=0.1)
    assert len(train) == round(90 * epochs)
    if epochs > 2:
        with pytest.raises(RayprepError, match="all those of validation are also trained on"):
            list(validation)
    else:
        trained, held_out = sides(tmp_path / "blend")
        assert held_out == set(range(1, 101)) - trained != set()


def test_a_released_corpus_keeps_its_draws_until_its_documents_change(tmp_path):
    def state():
        train, _ = PackedDataset(tmp_path / "tokens", seq_len=8).split(validation=0.3)
        return Loader(mix([train, train], weights=[1, 2]), batch_size=1).state_dict()

    shutil.copytree(STORED / "text", tmp_path / "tokens")
    inputs, released = shutil.copytree(STORED / "text-inputs", tmp_path / "inputs"), state()
    options = {"keep": "id", "on_error": "skip"}
    tokenize(inputs, tmp_path / "tokens", overwrite=True, **options)
    assert state() == released
    write_jsonl(inputs / "new.jsonl", [{"text": "More.", "id": 1}])
    tokenize(inputs, tmp_path / "tokens", **options)
    assert '"draws": 2' in (tmp_path / "tokens/manifest.json").read_text()


def test_a_second_mixture_overlaps_the_first_by_chance_alone(numbered):
    datasets = [numbered(1000), numbered(1000, first=1001)]
    first, second = (
        set(numbers(Loader(mix(datasets, weights=weights, num_rows=400), batch_size=50)))
        for weights in ([3, 1], [1, 3])
    )
    assert 40 < len(first & second) < 80  # Chance gives 60, and a replay would give 200.
