import pytest


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that small shards are read in many blocks, and some documents are longer than a block."""
    monkeypatch.setattr("rayprep.corpus.scanner.BLOCK_TOKENS", 32)
    monkeypatch.setattr("rayprep.corpus.scanner.BLOCK_DOCUMENTS", 3)
