"""Files behave the same on a disk, on S3 and on Google Cloud Storage."""

import gc

import numpy as np
import pytest
import xxhash

from rayprep.storage import WHOLE, ChangedError, Checksum, Draft, Location
from tests.storage.running import LARGE, meeting, requests_to


def new_draft(place, name="file"):
    return Draft(Location.of(f"{place.uri}/{name}"), Location.of(f"{place.uri}/scratch"))


def test_listing_and_deleting(place):
    files = {"a/b/c d+%20é#?.txt": b"01234", "a/e": b"1", "empty": b"", "ab": b"12"}
    for name, data in files.items():
        place.store.write(f"{place.uri}/{name}", data)
    root = Location.of(place.uri)

    assert {entry.name: entry.size for entry in root.files()} == {k: len(v) for k, v in files.items()}
    assert {entry.name: entry.is_folder for entry in root.children()} == {
        "a": True,
        "ab": False,
        "empty": False,
    }
    assert [(root / name).is_folder() for name in ("a", "a/b", "ab", "absent")] == [True, True, False, False]
    assert [(root / name).stat() for name in ("a", "absent")] == [None, None]
    assert (root / "absent").files() == []
    assert {name: (root / name).read() for name in files} == files
    for _ in range(2):
        (root / "empty").delete()
        (root / "a").delete_folder()
    assert place.store.names(place.uri) == {"ab"}


def test_the_marks_that_other_tools_leave_for_folders_are_not_files(place):
    place.store.client.create_dir(f"{Location.of(place.uri).path}/a/empty")
    place.store.write(f"{place.uri}/a/b", b"1")
    assert [entry.name for entry in Location.of(place.uri).files()] == ["a/b"]


def test_a_revision_is_that_of_format_version_1(place):
    place.store.write(f"{place.uri}/a", b"123")
    root = Location.of(place.uri)
    expected = f"3:{place.store.mtime_ns(f'{place.uri}/a')}"
    assert [entry.revision for entry in (*root.children(), (root / "a").stat())] == [expected] * 2


def test_reading_ranges(place):
    place.store.write(f"{place.uri}/a", b"01234")
    place.store.write(f"{place.uri}/empty", b"")
    file = Location.of(place.uri) / "a"
    assert [file.read(*span) for span in [(1, 3), (3, 9), (2, None), (5, 1)]] == [b"123", b"34", b"234", b""]
    assert (file.parent / "empty").read(0, 4) == b""
    with file.open(WHOLE) as opened:
        assert (opened.seek(0, 2), opened.read(1), opened.seek(1), opened.read(2)) == (5, b"", 1, b"12")
    for attempt in (file.parent / "absent").read, (file.parent / "absent").open:
        with pytest.raises(FileNotFoundError):
            attempt()


@pytest.mark.parametrize("start", [b"", b"ab", LARGE], ids=["empty", "small", "large"])
def test_a_draft_appears_only_when_published(place, start):
    expected = start and start + b"\x01\x00\x02\x00"
    with new_draft(place, "deep/file") as draft:
        draft.write(start)
        draft.write(np.array([1, 2] if start else [], "<u2"))
        assert "deep/file" not in place.store.names(place.uri)
        checksum = draft.publish()
    assert place.store.objects(place.uri) == {"deep/file": expected}
    assert checksum == Checksum(len(expected), xxhash.xxh3_64_hexdigest(expected))
    checksum.check(Location.of(f"{place.uri}/deep/file"))


@pytest.mark.parametrize("data", [b"half", LARGE], ids=["small", "large"])
def test_an_abandoned_draft_leaves_the_old_file(place, data):
    place.store.write(f"{place.uri}/file", b"good")
    with new_draft(place) as draft:
        draft.write(data)
    del draft
    gc.collect()
    assert place.store.objects(place.uri) == {"file": b"good"}


def test_two_attempts_at_one_large_file_both_succeed(place):
    with new_draft(place) as first, new_draft(place) as second:
        first.write(LARGE)
        second.write(LARGE)
        assert second.publish() == first.publish()
    assert place.store.objects(place.uri) == {"file": LARGE}


def test_a_small_object_takes_one_request(bucket):
    with new_draft(bucket) as draft:
        draft.write(b"small")
        draft.publish()
    assert [method for method, _ in bucket.store.proxy.requests] == ["PUT"]


def test_reads_run_ahead_of_the_reader(bucket):
    bucket.store.write(f"{bucket.uri}/file", LARGE)
    met = meeting(bucket.store, 5, lambda method, path: method == "GET")
    with Location.of(f"{bucket.uri}/file").open(WHOLE) as file:
        assert file.read(1) == LARGE[:1]
        assert met.is_set()
        assert len(requests_to(bucket.store, "GET", "file")) == 5
        assert file.read(len(LARGE)) == LARGE[1:]
    assert len(requests_to(bucket.store, "GET", "file")) == 7  # 1, 2, 4, 8, 8, 8 and 4 MB


def test_an_open_object_never_gives_bytes_of_its_successor(bucket):
    bucket.store.write(f"{bucket.uri}/file", b"a" * 100_000)
    with Location.of(f"{bucket.uri}/file").open() as file:
        assert file.read(1) == b"a"
        bucket.store.write(f"{bucket.uri}/file", b"b" * 100_000)
        with pytest.raises(ChangedError, match=f"{bucket.uri}/file was changed"):
            file.read(50_000)
