"""A folder inside a corpus trains as a corpus of its own."""

import pickle
from random import Random

import pytest

import rayprep
from rayprep import Loader, PackedDataset, RayprepError, mix
from rayprep.training import shared_plan
from tests.corpora import write_corpus
from tests.packing import reference

FOLDERS = {"": slice(0, 60), "code": slice(0, 20), "web": slice(20, 60)}


@pytest.fixture
def documents(tmp_path):
    documents = reference.random_documents(Random(8), 60, 20)
    shards = [documents[:20], documents[20:45], documents[45:]]
    write_corpus(tmp_path / "clean", shards, names=["code/a", "web/a", "web/b"], pad_id=7)
    return documents


@pytest.mark.parametrize(("strategy", "num_plans"), [("concat", 0), ("best-fit", 3)])
def test_each_folder_has_its_own_rows_and_plan(documents, tmp_path, monkeypatch, strategy, num_plans):
    monkeypatch.setattr(shared_plan, "MIN_PIECES", 0)
    for folder, span in FOLDERS.items():
        corpus = rayprep.load(tmp_path / "clean" / folder, cache_dir=tmp_path / "cache")
        rows = pickle.loads(pickle.dumps(PackedDataset(corpus, seq_len=7, strategy=strategy)))
        (batch,) = Loader(rows, batch_size=len(rows), shuffle=False)
        expected = reference.pack(documents[span], 7, strategy, "split")
        reference.assert_same(batch, reference.fields(expected, 7, pad_id=7))
        assert repr(rows).startswith(f"PackedDataset({str(tmp_path / 'clean' / folder)!r},")
    assert len(list(tmp_path.glob("cache/plans/*.cached"))) == num_plans


@pytest.mark.usefixtures("documents")
def test_a_state_belongs_to_its_folder(tmp_path):
    def loader(folder):
        return Loader(PackedDataset(tmp_path / "clean" / folder, seq_len=7), batch_size=2)

    state, resumed = loader("web").state_dict(num_delivered=1), loader("web")
    resumed.load_state_dict(state)
    reference.assert_same(next(iter(resumed)), list(loader("web"))[1])
    for other in "", "code":
        with pytest.raises(RayprepError, match="saved for different rows"):
            loader(other).load_state_dict(state)


def test_documents_are_numbered_within_their_folder(documents, tmp_path):
    folders = ["code", "web"]
    owner = {
        token: (index, number)
        for index, folder in enumerate(folders)
        for number, ids in enumerate(documents[FOLDERS[folder]])
        for token in ids
    }
    datasets = [PackedDataset(tmp_path / "clean" / folder, seq_len=7, segment_ids=True) for folder in folders]
    loader = Loader(mix(datasets, weights=[1, 2]), batch_size=3)
    for step, batch in enumerate(loader):
        tokens = batch["input_ids"][batch["segment_ids"] > 0].tolist()
        assert loader.documents(step) == list(dict.fromkeys(owner[token] for token in tokens))
