import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from tests.sources.reading import chunks, column, write

SAMPLES = {"jsonl": '{"text": "a"}', "json": '[{"text": "a"}]', "csv": "Title\nid,text\n1,a\n", "txt": "a"}


def kept(inputs, name):
    return column(inputs, name, fields=("text",), optional_fields=(name,))


@pytest.mark.parametrize("format", ["parquet", "arrow", "csv"])
def test_partitions_that_pyarrow_wrote(tmp_path, format):
    table = pa.table({"text": list("abcd"), "lang": ["en", "a/b=é %+", None, "007"], "year": [2024] * 4})
    ds.write_dataset(
        table, tmp_path, format=format, partitioning=["lang", "year"], partitioning_flavor="hive"
    )
    assert sorted(zip(column(tmp_path), kept(tmp_path, "lang"), strict=True)) == list(
        zip("abcd", table["lang"].to_pylist(), strict=True)
    )
    assert column(tmp_path, "year") == ["2024"] * 4


@pytest.mark.parametrize("suffix", SAMPLES)
def test_every_format_has_partitions(tmp_path, suffix):
    write(tmp_path / f"lang=en/a.{suffix}", SAMPLES[suffix])
    (chunk,) = chunks(tmp_path, fields=("lang", "text"), field_type=None)
    assert chunk.columns == {"lang": ["en"], "text": ["a"]}


def test_a_real_field_wins(tmp_path):
    write(
        tmp_path / "lang=en/a.jsonl",
        '{"text": "a", "lang": "de"}\n{"text": "a", "lang": null}\n{"text": "a"}',
    )
    write(tmp_path / "lang=en/b.csv", "text,Lang\na,fr\n")
    pq.write_table(pa.table({"text": ["a"], "lang": [7]}), tmp_path / "lang=en/c.parquet")
    assert kept(tmp_path, "lang") == ["de", None, "en", "fr", 7]


def test_which_folders_count(tmp_path):
    path = write(tmp_path / "run=3/data/lang=en/year=1/id=5.jsonl")
    for inputs in path, path.parent, path.parents[2], path.parents[2] / "*/*/*":
        assert [kept(inputs, name) for name in ("run", "lang", "year", "id")] == [
            [None],
            ["en"],
            ["1"],
            [None],
        ]
    assert kept(tmp_path, "run") == ["3"]
