import pytest

import rayprep
from tests.corpora import write_corpus


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """`numbered(n)` is n rows of two tokens, each the row's number counting from `first`. 0 pads."""

    def make(count, first=1, **options):
        documents = [[number] * 2 for number in range(first, first + count)]
        corpus = write_corpus(tmp_path_factory.mktemp("numbered"), [documents[:3], documents[3:]], **options)
        return rayprep.PackedDataset(corpus, seq_len=2)

    return make
