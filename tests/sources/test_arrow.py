import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayprep.errors import RayprepError
from rayprep.sources.arrow import table_chunks
from rayprep.sources.shard import ReadOptions
from tests.sources.reading import TEXTS, chunks, column, shards, with_causes, write

TYPES = [
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
    pa.dictionary(pa.int32(), pa.string()),
]


@pytest.fixture(params=["parquet", "feather", "arrow"])
def save(request, tmp_path):
    def save(**columns):
        table, path = pa.table(columns), tmp_path / f"a.{request.param}"
        if request.param == "parquet":
            pq.write_table(table, path, row_group_size=4)
        else:
            is_file = request.param == "feather"
            options = pa.ipc.IpcWriteOptions(compression="lz4" if is_file else None)
            with (pa.ipc.new_file if is_file else pa.ipc.new_stream)(
                path, table.schema, options=options
            ) as file:
                file.write_table(table, max_chunksize=4)
        return path

    return save


@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_any_string_type_is_text(save, kind):
    path = save(id=range(len(TEXTS) + 1), Text=pa.array([*TEXTS, None], kind))
    assert column(path) == [*TEXTS, None]
    assert chunks(path)[0].columns["text"].type in (pa.string(), pa.large_string())


@pytest.mark.parametrize("kind", [pa.binary(), pa.string()], ids=str)
def test_invalid_utf8_is_a_bad_record(save, kind):
    path = save(text=pa.array([b"a", b"\xff", b"b", b"\xed\xa0\x80"]).view(kind))
    assert with_causes(path) == (["a", None, "b", None], {2: "invalid UTF-8", 4: "invalid UTF-8"})


def test_invalid_utf8_inside_a_message_is_a_bad_record(save):
    turns = pa.StructArray.from_arrays([pa.array([b"a", b"b", b"\xff"]).view(pa.string())], ["content"])
    path = save(messages=pa.ListArray.from_arrays([0, 1, 3], turns))
    assert with_causes(path, fields=("messages",)) == ([[{"content": "a"}], None], {2: "invalid UTF-8"})


def test_nested_optional_and_list_columns(save):
    path = save(doc=[{"ids": [1, 2], "n": 1}, None], key=[b"\xff", b""], **{"a.b": [3, 4]})
    (chunk,) = chunks(path, fields=("doc.ids",), optional_fields=("key", "a.b", "doc.url"))
    assert isinstance(chunk.columns["doc.ids"], pa.ListArray)
    assert {name: chunk.values(name) for name in chunk.columns} == {
        "doc.ids": [[1, 2], None],
        "key": [b"\xff", b""],
        "a.b": [3, 4],
        "doc.url": [None, None],
    }


def test_a_missing_column_is_refused(save):
    with pytest.raises(
        RayprepError, match=r'a\.\w+: no field "text" \(found: body, id\); try `text_field="body"`'
    ):
        chunks(save(body=["a"], id=["b"]))


def test_no_rows(save):
    assert chunks(save(text=pa.array([], pa.string()))) == []


def test_a_file_cut_anywhere_is_refused(save):
    path = save(text=list("abcdef"))
    data = path.read_bytes()
    for size in range(0, len(data), 4):
        with pytest.raises(RayprepError, match=path.name):
            chunks(write(path, data[:size]))


def test_parquet_named_for_its_inner_compression(tmp_path):
    pq.write_table(pa.table({"text": TEXTS}), tmp_path / "a.parquet.gzip", compression="gzip")
    assert column(tmp_path) == TEXTS


def test_a_large_row_group_is_not_held_whole(tmp_path):
    rng = random.Random(0)
    table = pa.table({"text": [rng.randbytes(1000).hex() for _ in range(16_000)]})
    pq.write_table(table, tmp_path / "a.parquet", compression=None, write_batch_size=64)
    (shard,), before = shards(tmp_path), pa.total_allocated_bytes()
    peak = max(pa.total_allocated_bytes() for _ in shard.read(ReadOptions(chunk_bytes=1 << 18)))
    assert peak - before < table.nbytes / 4


@pytest.mark.parametrize("batch_rows", [1, 70, 5000])
@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), TYPES[-1]], ids=str)
def test_chunks_are_near_the_asked_size(batch_rows, kind):
    texts = [f"{number % 7:0200}" for number in range(1000)]
    batches = pa.table({"text": pa.array(texts, kind)}).to_batches(batch_rows)
    read = list(table_chunks(batches, ReadOptions(chunk_bytes=20_000), label="data"))
    assert [text for chunk in read for text in chunk.values("text")] == texts
    assert [line for chunk in read for line in chunk.lines] == list(range(1, 1001))
    assert all(40 <= len(chunk) <= 200 for chunk in read[:-1])


def test_batches_may_differ_in_schema():
    batches = [
        pa.record_batch(data) for data in ({"text": [None]}, {}, {"id": [1], "text": ["a"]}, {"id": [1]})
    ]
    read = table_chunks(batches[:3], ReadOptions(), label="data")
    assert [text for chunk in read for text in chunk.values("text")] == [None, "a"]
    with pytest.raises(RayprepError, match=r'^data: no field "text"'):
        list(table_chunks(batches, ReadOptions(), label="data"))
