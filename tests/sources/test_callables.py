import itertools

import pytest

from rayprep.errors import RayprepError
from rayprep.sources.discover import discover
from rayprep.sources.shard import ReadOptions
from tests.sources.reading import TEXTS, chunks, column, names, shards, with_causes


def test_each_callable_is_a_shard_of_texts_or_records():
    inputs = {"b/1": lambda: ({"text": text} for text in TEXTS), "a": lambda: ["first", None]}
    assert names(inputs) == ["a", "b/1"]
    assert column(inputs) == ["first", None, *TEXTS]


def test_bad_records_keep_their_places():
    texts, causes = with_causes({"a": lambda: ["a", "\ud800", {"body": "x"}, "b"]})
    assert texts == ["a", None, None, "b"]
    assert "lone surrogate" in causes[2]
    assert causes[3].startswith('no field "text"')


def test_an_endless_callable_is_read_a_chunk_at_a_time():
    (shard,) = shards({"a": lambda: itertools.repeat("")})
    assert 0 < len(next(shard.read(ReadOptions(chunk_bytes=1000)))) < 1000


def test_an_exception_names_the_shard_and_its_place():
    def produce():
        yield "a"
        raise KeyError("url")

    with pytest.raises(RayprepError, match=r"shard \"a\" raised KeyError: 'url' \(.*test_callables\.py line"):
        chunks({"a": produce})


@pytest.mark.parametrize("result", ["one text", None, {"text": ["a"]}])
def test_a_result_that_holds_no_records_is_refused(result):
    with pytest.raises(RayprepError, match="must yield texts or records"):
        chunks({"a": lambda: result})


def test_only_a_fingerprint_gives_a_revision():
    def revision(fingerprint):
        return discover({"a": list}, ReadOptions(), fingerprint=fingerprint).shards[0].revision

    assert revision(None) is None
    assert revision("v1") == revision("v1") != revision("v2")
