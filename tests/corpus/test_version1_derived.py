"""`version1/derived/` holds a release's cleaned corpora, blends and loader states. Never write it again."""

import shutil

import pytest

import rayprep
from tests.corpus.released import DERIVED, records
from tests.tiny import identities, ids_of, rewritten

QUIET = {"workers": 0, "progress": False}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DERIVED, tmp_path / "derived")


@pytest.mark.parametrize("stored", records("derived/documents.jsonl"), ids=lambda stored: stored["corpus"])
def test_the_corpus_opens_whole(stored):
    corpus = rayprep.verify(DERIVED / stored["corpus"])
    origins = map(corpus.origin, range(len(corpus)))
    assert [
        {"ids": ids.tolist(), "input": origin.input, "record": origin.record, "columns": origin.columns}
        for ids, origin in zip(corpus, origins, strict=True)
    ] == stored["documents"]
    for document in filter(lambda document: document["ids"], stored["documents"]):
        record = records(f"derived/inputs/{document['input']}")[document["record"]]
        assert ([document["ids"]], document["columns"]) == (ids_of([record["text"]]), {"id": record["id"]})


def test_a_blend_resumes_without_work(folder):
    before = identities(folder)
    rayprep.blend(folder / "clean", folder / "val", tokens=30, **QUIET)
    rayprep.blend(
        [folder / "clean/web", folder / "clean/notes"],
        folder / "train",
        weights=[0.5, 0.5],
        tokens=400,
        exclude=folder / "val",
        shard_tokens=200,
        seed=3,
        **QUIET,
    )
    assert rewritten(folder, before) == []


def rows_named(name):
    def packed(corpus, **options):
        return rayprep.PackedDataset(DERIVED / corpus, seq_len=24, **options)

    return {
        "clean": lambda: packed("clean"),
        "clean best-fit": lambda: packed("clean", strategy="best-fit"),
        "clean split": lambda: packed("clean").split(validation=0.3, seed=1)[0],
        "clean folder": lambda: packed("clean/web"),
        "blend": lambda: packed("train"),
        "blend later": lambda: packed("train", start_token=100),
        "blend split": lambda: packed("train", strategy="best-fit").split(validation=0.3, seed=1)[0],
        "mix": lambda: rayprep.mix([packed("train"), packed("clean")], weights=[0.7, 0.3]),
        "splits": lambda: packed("splits", ignore="splits"),
    }[name]()


@pytest.mark.parametrize("saved", records("derived/loader-states.jsonl"), ids=lambda saved: saved["rows"])
def test_a_loader_resumes_where_its_state_was_saved(saved):
    loader = rayprep.Loader(rows_named(saved["rows"]), batch_size=1, seed=7)
    loader.load_state_dict(saved["state"])
    assert [batch["labels"][0].tolist() for batch in loader] == saved["labels_to_come"] != []


def test_the_refusal_of_splits_names_the_argument_that_continues_a_state():
    with pytest.raises(rayprep.RayprepError, match=r"""splits/train' instead.*`ignore="splits"`"""):
        rayprep.PackedDataset(DERIVED / "splits", seq_len=24)
