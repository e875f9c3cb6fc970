import lzma
import random
import tracemalloc

import pytest

from rayprep.errors import RayprepError
from rayprep.sources.input_file import zstd
from tests.sources.reading import COMPRESSORS, TEXTS, chunks, column, jsonl, write

each_compression = pytest.mark.parametrize("suffix", COMPRESSORS)


@each_compression
def test_every_frame_is_read(tmp_path, suffix):
    long = random.Random(0).randbytes(200_000).hex()
    frames = [COMPRESSORS[suffix](jsonl(texts)) for texts in (TEXTS, [], [long], TEXTS)]
    assert column(write(tmp_path / f"a.JSON.{suffix.upper()}", b"".join(frames))) == [*TEXTS, long, *TEXTS]


def test_zstd_with_a_long_window_and_a_skippable_frame(tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0size"  # pzstd writes one before each frame
    data = skippable + compressor.compress(jsonl(TEXTS)) + compressor.flush()
    assert column(write(tmp_path / "a.jsonl.zst", data)) == TEXTS


def test_xz_with_padding_between_streams(tmp_path):
    assert column(write(tmp_path / "a.jsonl.xz", (lzma.compress(jsonl(TEXTS)) + bytes(8)) * 2)) == TEXTS * 2


@each_compression
def test_a_file_cut_anywhere_is_refused(tmp_path, suffix):
    frame = COMPRESSORS[suffix](jsonl(["a"]))
    for size in set(range(2 * len(frame))) - {len(frame)}:
        with pytest.raises(RayprepError, match=rf"a\.jsonl\.{suffix}"):
            chunks(write(tmp_path / f"a.jsonl.{suffix}", (frame * 2)[:size]))


@each_compression
def test_a_corrupt_later_frame_is_refused(tmp_path, suffix):
    frame = COMPRESSORS[suffix](jsonl(TEXTS))
    with pytest.raises(RayprepError, match="cannot be read as"):
        chunks(write(tmp_path / f"a.jsonl.{suffix}", frame + b"?" + frame[1:]))


@pytest.mark.parametrize(
    ("name", "start", "filler", "unit"),
    [
        ("a.jsonl", b'{"text": "', b"x", "file"),
        ("a.json", b'[{"text": "', b"x", "file"),
        ("a.csv", b'text\n"', b"x", "file"),
        ("a.csv", b'text\n"', b"many short lines\n", "file"),
        ("a.txt", b"", b"x", "file"),
        ("a.txt", b"", b"x", "line"),
        ("a.txt", b"", b"many short lines\n", "paragraph"),
    ],
)
def test_an_endless_record_is_refused_without_being_held(tmp_path, name, start, filler, unit):
    path = write(tmp_path / f"{name}.zst", zstd.compress(start) + zstd.compress(filler * (1 << 20)) * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(RayprepError, match=r"larger than 0\.25 MB; raise `max_record_mb`"):
            chunks(path, max_record_bytes=1 << 18, text_unit=unit)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


SAMPLES = {"jsonl": '{"text": "café"}\n', "json": '[{"text": "café"}]', "csv": "text\ncafé\n", "txt": "café"}


@pytest.mark.parametrize("suffix", SAMPLES)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_other_encodings_are_read_when_named(tmp_path, suffix, encoding):
    path = write(tmp_path / f"a.{suffix}", SAMPLES[suffix].encode(encoding))
    assert column(path, encoding=encoding) == ["café"]


def test_bytes_that_the_named_encoding_cannot_pass_are_refused(tmp_path):
    with pytest.raises(RayprepError, match=r"a\.txt: invalid utf-16"):
        chunks(write(tmp_path / "a.txt", "abc".encode("utf-16")[:-1]), encoding="utf-16")
