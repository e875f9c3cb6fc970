import pytest

from rayprep import RayprepError
from tests.commands.export.exporting import random_shards
from tests.sources.megatron_files import build, check_cleaning_and_blending
from tests.storage.running import copied
from tests.tiny import count, documents, tokenize


@pytest.mark.parametrize("is_small", [True, False])
def test_pairs_are_read_from_a_bucket(bucket, tmp_path, monkeypatch, is_small):
    if not is_small:
        monkeypatch.setattr("rayprep.sources.input_file.SMALL_FILE_BYTES", 0)
        monkeypatch.setattr("rayprep.sources.formats.megatron.INDEX_DOCUMENTS", 7)
    ids = [*random_shards([20], vocab_size=128)[0], [], []]
    build(tmp_path / "old/a", ids, sentence=5)
    build(tmp_path / "old/empty", [[]])
    old = copied(bucket, tmp_path / "old")
    assert documents(tokenize(old, tmp_path / "all", workers=None)) == [*ids, []]
    for number, name in enumerate(["a", "a.bin", "a.idx", "a.*"]):
        assert documents(tokenize(f"{old}/{name}", tmp_path / str(number))) == ids

    bucket.store.write(f"{old}/a.mask", b"1")
    with pytest.raises(RayprepError, match="loss masks"):
        count(f"{old}/a")


def test_pairs_are_cleaned_and_blended_in_a_bucket(bucket, tmp_path):
    check_cleaning_and_blending(tmp_path / "old", lambda folder: copied(bucket, folder))
