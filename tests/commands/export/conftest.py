import pytest

from tests.sizes import small_scans


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """So that small shards are read in many chunks, and some documents are longer than a chunk."""
    small_scans(monkeypatch, 32)
    monkeypatch.setattr("rayprep.corpus.scanner.CHUNK_DOCUMENTS", 3)
