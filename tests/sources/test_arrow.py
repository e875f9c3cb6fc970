import random

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from rayprep.errors import RayprepError
from rayprep.sources.arrow import table_chunks
from rayprep.sources.limits import row_sizes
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


LONG = "word " * 100_000


def repeated(rows, first=0):
    """A column of `first` short texts, and then the long one again and again."""
    indices = np.minimum(np.arange(first + rows, dtype=np.int32), first)
    return pa.DictionaryArray.from_arrays(indices, [*map(str, range(first)), LONG])


def lists_of(items, length=1):
    return pa.ListArray.from_arrays(np.arange(0, len(items) + 1, length, dtype=np.int32), items)


def peak_and_rows(path, **options):
    (shard,), before = shards(path), pa.total_allocated_bytes()
    seen = [(pa.total_allocated_bytes() - before, len(chunk)) for chunk in shard.read(ReadOptions(**options))]
    return max(peak for peak, _ in seen), sum(rows for _, rows in seen)


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize(
    "values",
    [
        repeated(400),
        repeated(400, first=2000),
        lists_of(pa.StructArray.from_arrays([repeated(400)], ["content"]), 2),
    ],
    ids=["text", "late", "nested"],
)
def test_repeated_texts_are_decoded_a_chunk_at_a_time(tmp_path, values, limit):
    table = pa.table({"text": values})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False, write_page_checksum=len(values) > 400)
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as file:
        file.write_table(table)
    for name in "a.parquet", "a.arrow":
        peak, rows = peak_and_rows(tmp_path / name, limit=limit)
        assert (peak < 20 * len(LONG), rows) == (True, limit or len(values))


def test_delta_encoded_repeats_are_decoded_a_few_at_a_time(tmp_path):
    encoding = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    pq.write_table(pa.table({"text": repeated(400).dictionary_decode()}), tmp_path / "a.parquet", **encoding)
    peak, rows = peak_and_rows(tmp_path / "a.parquet")
    assert (peak < 40 * len(LONG), rows) == (True, 400)


@pytest.mark.parametrize("as_dictionary", [False, True])
def test_a_compressed_batch_out_of_all_proportion_is_refused(tmp_path, as_dictionary):
    texts = pa.array([LONG + str(number) for number in range(20)])
    table = pa.table({"text": texts.dictionary_encode() if as_dictionary else texts})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema, options=options) as file:
        file.write_table(table)
    with pytest.raises(RayprepError, match=r"a compressed batch holds 9 MB.*smaller batches"):
        chunks(tmp_path, max_record_bytes=2 << 20)
    assert column(tmp_path, max_record_bytes=3 << 20) == texts.to_pylist()


@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_a_row_over_the_limit_is_refused(save, kind):
    texts = ["a"] * 5 + ["b" * 1000, "c"]
    path = save(text=pa.array(texts, kind))
    with pytest.raises(RayprepError, match=r"a\.\w+ row 6: a record is larger than .*`max_record_mb`"):
        chunks(path, max_record_bytes=999)
    assert column(path, max_record_bytes=1000) == texts
    assert column(path, max_record_bytes=999, limit=5) == texts[:5]


def test_a_row_over_the_limit_is_refused_in_a_dataset_and_in_a_list(tmp_path):
    dataset = datasets.Dataset.from_dict({"text": ["a", LONG]})
    pq.write_table(
        pa.table({"text": lists_of(repeated(4000), 4000)}), tmp_path / "a.parquet", store_schema=False
    )
    for inputs, row in (dataset, 2), (dataset.to_iterable_dataset(), 2), (tmp_path, 1):
        with pytest.raises(RayprepError, match=f"{row}: a record is larger"):
            chunks(inputs, max_record_bytes=len(LONG) - 1)


@pytest.mark.parametrize(
    "values",
    [
        pa.array([["x"], ["ab", "c"], None, [], ["defg"]], pa.large_list(pa.string_view())),
        pa.array([["x"], ["ab", "c"], None, [], ["defg"]], pa.list_view(TYPES[-1])),
        pa.array([["x", ""], ["ab", "c"], ["", ""], ["", None], ["de", "fg"]], pa.list_(pa.string(), 2)),
        pa.array([{"x": ""}, {"a": "bc"}, None, {}, {"d": "e", "f": "g"}], pa.map_(pa.string(), pa.string())),
        pa.array([[1], [1, 2, 3], None, [], [1, 2, 3, 4]], pa.list_(pa.int8())),
        pa.array(["1", "123", None, "", "1234"], pa.json_()),
        pc.run_end_encode(pa.array(["x", "abc", "", "", "defg"])),
    ],
    ids=lambda values: str(values.type)[:12],
)
def test_rows_are_measured_as_decoded(values):
    assert row_sizes(values[1:]).tolist() == [3, 0, 0, 4]
