"""Records of ready-made ids, in each kind of input and through each function that reads them."""

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, DatasetDict, IterableDataset

import rayprep
from rayprep import RayprepError
from tests.texts import write_jsonl
from tests.tiny import TINY, count, tokenize

PLAIN = {"input_ids": [5, 6, 7]}
LABELED = PLAIN | {"labels": [-100, -100, 7]}
IDS = {"ids_field": "input_ids"}


def table(records):
    return pa.Table.from_struct_array(pa.array(records))


def as_parquet(records, folder):
    pq.write_table(table(records), folder / "a.parquet")
    return folder / "a.parquet"


def as_files(records, folder):
    return [write_jsonl(folder / f"{number:02}.jsonl", [record]) for number, record in enumerate(records)]


def as_ray_dataset(records, folder):
    import ray.data

    return ray.data.from_arrow(table(records))


INPUTS = {
    "jsonl": lambda records, folder: write_jsonl(folder / "a.jsonl", records),
    "files": as_files,
    "parquet": as_parquet,
    "Dataset": lambda records, _: Dataset(table(records)),
    "DatasetDict": lambda records, _: DatasetDict(train=Dataset(table(records))),
    "IterableDataset": lambda records, _: IterableDataset.from_generator(lambda: iter(records)),
    "function": lambda records, _: {"a": lambda: records},
}


def by_tokenize(inputs, folder, **options):
    """Each reader returns the number of tokens, and of those under the loss."""
    corpus = tokenize(inputs, folder / "out", **IDS, **options)
    return corpus.num_tokens, sum(int(corpus.mask(number).sum()) for number in range(len(corpus)))


def by_count(inputs, folder, **options):
    counts = count(inputs, **IDS, **options)
    return counts.num_tokens, counts.num_supervised_tokens


def by_stream(inputs, folder, **options):
    batches = list(rayprep.stream(inputs, seq_len=3, batch_size=1, workers=0, **IDS, **options))
    return 3 * len(batches), sum(int((batch["labels"] != -100).sum()) for batch in batches)


def by_tokenize_dataset(inputs, folder):
    try:
        rows = rayprep.tokenize_dataset(inputs, tokenizer=TINY, workers=1, **IDS).take_all()
    except Exception as error:  # Ray Data puts its own exception around rayprep's.
        raise RayprepError(str(error)) from error
    return sum(len(row["input_ids"]) for row in rows), sum(sum(row["assistant_masks"]) for row in rows)


READERS = [by_tokenize, by_count, by_stream]


def one_among_20(odd, usual, place):
    return [odd if number == place else usual for number in range(20)]


def masks(corpus):
    return [corpus.mask(number).tolist() for number in range(len(corpus))]
