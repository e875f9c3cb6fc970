import itertools
import pickle
import random

import datasets
import datasets.distributed
import pytest

from rayprep.errors import RayprepError
from rayprep.sources import huggingface
from rayprep.sources.discover import discover
from rayprep.sources.shard import ReadOptions
from rayprep.work.sampler import Sampler
from tests.sources.reading import chunks, column, names, shards, shipped, with_causes

TEXTS = [f"{number:01000}" for number in range(300)]

VIEWS = {
    "whole": lambda data: data,
    "range": lambda data: data.select(range(40, 260)),
    "shuffled": lambda data: data.shuffle(seed=0),
    "filtered": lambda data: data.filter(lambda row: row["id"] % 3),
    "renamed": lambda data: data.remove_columns("id").rename_column("text", "Text").with_format("numpy"),
    "joined": lambda data: datasets.concatenate_datasets([data, data.select([5, 1])]),
    "empty": lambda data: data.select([]),
}


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(huggingface, "SHARD_BYTES", 110_000)


@pytest.fixture
def in_memory():
    return datasets.Dataset.from_dict({"id": range(len(TEXTS)), "text": TEXTS})


@pytest.fixture(params=["in memory", "mapped"])
def data(request, in_memory, tmp_path):
    if request.param == "in memory":
        return in_memory
    in_memory.save_to_disk(tmp_path, num_shards=2)
    return datasets.load_from_disk(tmp_path)


@pytest.mark.parametrize("view", VIEWS)
def test_a_dataset_reads_as_it_iterates_however_it_is_split(data, view):
    data = VIEWS[view](data)
    expected = list(data.with_format(None)[data.column_names[-1]])
    assert column(data) == expected
    parts = [shipped(part) for shard in shards(data) for part in shard.split(30_000)]
    read = [chunk for part in parts for chunk in part.read(ReadOptions(chunk_bytes=9000))]
    assert [text for chunk in read for text in chunk.values("text")] == expected


@pytest.mark.parametrize("view", ["whole", "shuffled"])
def test_a_pickled_shard_holds_no_other_rows(data, view):
    for shard in shards(VIEWS[view](data)):
        assert len(pickle.dumps(shard)) < (10_000 if data.cache_files else 110_000)


def test_names_stamps_and_places(in_memory):
    assert names(in_memory) == ["part-00000", "part-00001", "part-00002"]
    small = in_memory.select(range(3))
    assert names(datasets.DatasetDict(train=small, test=small)) == ["test/part-00000", "train/part-00000"]
    assert {shard.revision for shard in shards(in_memory)} == {None}
    shard = discover(in_memory, ReadOptions(), fingerprint="v1").shards[1]
    first, second = shard.split(60_000)
    assert (first.lines_before(), second.lines_before()) == (0, 50)
    assert len({shard.revision, first.revision, second.revision, None}) == 4
    assert Sampler([shard], ReadOptions()).previews()[0][1].values("text")[0] == TEXTS[100]


def test_a_missing_column_and_a_transform_are_refused(in_memory):
    with pytest.raises(RayprepError, match='try `text_field="body"`'):
        Sampler(shards(in_memory.rename_column("text", "body")), ReadOptions()).previews()
    with pytest.raises(RayprepError, match="has a transform"):
        shards(in_memory.with_transform(dict))


def test_mapped_files_that_a_node_lacks_are_named(in_memory, tmp_path):
    in_memory.save_to_disk(tmp_path)
    sent = pickle.dumps(shards(datasets.load_from_disk(tmp_path))[0])
    next(tmp_path.glob("*.arrow")).unlink()
    shard = pickle.loads(sent)
    with pytest.raises(RayprepError, match=r"data-00000.*every node"):
        list(shard.read(ReadOptions()))


def test_json_features_are_decoded():
    rows = [{"messages": [{"role": "user", "content": "a"}, {"role": "tool", "n": 1}]}, {"messages": None}]
    data = datasets.Dataset.from_list(rows, datasets.Features(messages=datasets.List(datasets.Json())))
    assert column(data, "messages") == [row["messages"] for row in rows]


def test_beside_json_features_absent_keys_stay_absent():
    calls = [{"name": "f", "arguments": {"x": None}}, {"id": "1", "name": "g", "arguments": {}}]
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": calls}]
    string = datasets.Value("string")
    call = {"id": string, "name": string, "arguments": datasets.Json()}
    message = {"role": string, "content": string, "tool_calls": datasets.List(call)}
    features = datasets.Features(messages=datasets.List(message))
    assert column(datasets.Dataset.from_list([{"messages": messages}], features), "messages") == [messages]


def test_a_saved_folder_is_read_without_its_metadata_and_caches(in_memory, tmp_path):
    datasets.DatasetDict(train=in_memory).save_to_disk(tmp_path, num_shards={"train": 2})
    datasets.load_from_disk(tmp_path).map(lambda row: {"text": "changed"})
    assert list(tmp_path.glob("train/cache-*.arrow"))
    assert names(tmp_path) == ["train/data-00000-of-00002", "train/data-00001-of-00002"]
    assert column(tmp_path) == TEXTS


def joined(rows):
    return {"text": [" ".join(rows["text"])]}


@pytest.mark.parametrize(
    ("view", "count"),
    [
        (lambda data: data, 4),
        (lambda data: data.map(lambda row: {"text": row["text"][-3:]}).filter(lambda row: row["id"] % 2), 4),
        (lambda data: data.skip(5).take(100).map(dict), 1),
        (lambda data: data.map(lambda row, index: {"text": str(index)}, with_indices=True), 1),
        (lambda data: datasets.interleave_datasets([data, data.filter(lambda row: row["id"] < 9)]), 1),
        (lambda data: data.map(dict, batched=True, batch_size=32, drop_last_batch=True), 1),
        (lambda data: data.map(joined, batched=True, batch_size=7, remove_columns="id"), 1),
        (lambda data: data.filter(lambda rows: [id > rows["id"][0] for id in rows["id"]], batched=True), 1),
        (lambda data: data.batch(40, drop_last_batch=True).map(lambda row: {"text": row["text"][0]}), 1),
        (lambda data: datasets.concatenate_datasets([data, data]).select_columns("text"), 8),
    ],
    ids=[
        "plain",
        "mapped",
        "taken",
        "numbered",
        "interleaved",
        "last dropped",
        "merged",
        "compared",
        "batched",
        "twice",
    ],
)
def test_an_iterable_dataset_keeps_its_shards_where_that_keeps_its_records(in_memory, view, count):
    data = view(in_memory.to_iterable_dataset(num_shards=4))
    assert len(shards(data)) == count
    assert column(data) == [row["text"] for row in data]


STEPS = [
    lambda data: data.shuffle(seed=1, buffer_size=9),
    lambda data: data.take(41),
    lambda data: data.skip(3),
    lambda data: data.repeat(2),
    lambda data: data.filter(lambda row: not row["text"].endswith("3")),
    lambda data: data.map(lambda row: {"text": row["text"] + "!"}),
    lambda data: data.map(joined, batched=True, batch_size=4),
    lambda data: data.map(dict, batched=True, batch_size=7, drop_last_batch=True),
    lambda data: (
        data.with_format("arrow").map(lambda it: it[:2], batched=True, batch_size=3).with_format(None)
    ),
    lambda data: datasets.distributed.split_dataset_by_node(data, 1, 2),
]


def numbers(shards):
    for shard in shards:
        yield from ({"text": f"{shard} {number}"} for number in range(17))


@pytest.mark.parametrize("seed", range(40))
def test_any_pipeline_gives_the_records_that_datasets_gives(seed):
    rng = random.Random(seed)
    if rng.random() < 0.5:
        data = datasets.IterableDataset.from_generator(numbers, gen_kwargs={"shards": [0, 1, 2, 3]})
    else:
        data = datasets.Dataset.from_list(list(numbers(range(4)))).to_iterable_dataset(num_shards=4)
    for step in rng.sample(STEPS, rng.randrange(4)):
        data = step(data)
    data.set_epoch(rng.choice([0, 0, 3]))
    in_order = list if len(shards(data)) == 1 else sorted
    assert in_order(column(data)) == in_order(row["text"] for row in data)


def test_the_epoch_and_a_loaded_state_decide_the_records_and_the_revision(in_memory):
    def revisions():
        return [shard.revision for shard in discover(data, ReadOptions(), fingerprint="v1").shards]

    data = in_memory.to_iterable_dataset(num_shards=4).shuffle(seed=0, buffer_size=50).take(20)
    first, before = column(data), revisions()
    data.set_epoch(1)
    assert column(data) == [row["text"] for row in data] != first
    assert revisions() != before

    data = in_memory.to_iterable_dataset(num_shards=4)
    list(itertools.islice(data, 100))
    data.load_state_dict(data.state_dict())
    assert column(data) == TEXTS[100:]
    assert len(shards(data.repeat(None))) == 1


def test_token_ids_of_an_iterable_dataset_stay_in_arrow():
    (chunk,) = chunks(
        datasets.Dataset.from_dict({"ids": [[1, 2], []]}).to_iterable_dataset(), fields=("ids",)
    )
    assert chunk.columns["ids"].flatten().to_pylist() == [1, 2]


def test_a_generator_may_yield_bad_records_or_fail():
    def generate(groups):
        for group in groups:
            yield from ({"text": text} for text in group)

    def dataset(*groups):
        return datasets.IterableDataset.from_generator(generate, gen_kwargs={"groups": list(groups)})

    texts, causes = with_causes(dataset(["a"], ["b", "\ud800"]))
    assert (texts, list(causes)) == (["a", "b", None], [2])
    with pytest.raises(RayprepError, match='shard "part-00001" raised TypeError'):
        chunks(dataset(["a"], None))
