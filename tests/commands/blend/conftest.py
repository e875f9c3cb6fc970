import pytest

from rayprep.commands.blend import copies, drawing, shuffling, sources
from tests.sizes import small_scans


@pytest.fixture
def _small_tasks(monkeypatch):
    """Give a corpus of a few thousand tokens many spans, partitions and buckets, and temporary files too."""
    monkeypatch.setattr(sources, "SPAN_BYTES", 1500)
    monkeypatch.setattr(drawing, "PARTITION_DOCUMENTS", 100)
    monkeypatch.setattr(drawing, "BUCKET_TICKETS", 16)
    monkeypatch.setattr(shuffling, "MAX_BUCKET_BYTES", 2000)
    monkeypatch.setattr(shuffling, "CHUNK_TOKENS", 100)
    small_scans(monkeypatch, 100)
    monkeypatch.setattr(copies, "RUN_BYTES", 1000)
