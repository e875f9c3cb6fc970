import multiprocessing

import pytest

import rayprep
from tests.corpora import write_corpus


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _no_workers_left():
    """End a DataLoader's workers with their test. The garbage collector would wait five seconds for each."""
    yield
    for worker in multiprocessing.active_children():
        worker.terminate()
        worker.join()


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """`numbered(n)` makes n rows. Both tokens of a row are its number, counted from `first`. Padding is 0."""

    def make(count, first=1, **options):
        documents = [[number] * 2 for number in range(first, first + count)]
        corpus = write_corpus(tmp_path_factory.mktemp("numbered"), [documents[:3], documents[3:]], **options)
        return rayprep.PackedDataset(corpus, seq_len=2)

    return make
