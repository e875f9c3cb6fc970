"""Inputs read to the end, for comparing with what was written."""

import bz2
import gzip
import io
import json
import lzma
import re
import tarfile

from ray import cloudpickle

from rayprep.sources.discover import discover
from rayprep.sources.input_file import zstd
from rayprep.sources.shard import ReadOptions

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
COMPRESSORS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}

# Texts that a reader could take for another type, for a separator, or for the end of a line.
TEXTS = [
    "plain",
    "007",
    "NaN",
    "null",
    "2024-01-01",
    ' a, "b"; c\td ',
    "two\nlines\r\nthree",
    "é 漢 🙂 \u2028\x85\x0c\0\\",
    '{"text": [1]}',
    "",
    "last",
]


def jsonl(texts):
    records = ({"id": number, "text": text} for number, text in enumerate(texts))
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def tar(format=tarfile.PAX_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        member = tarfile.TarInfo("a-long-name" * 8)
        contents = jsonl(["some text"] * 1000)
        member.size = len(contents)
        archive.addfile(member, io.BytesIO(contents))
    return file.getvalue()


def write(path, data=b'{"text": "a"}\n'):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def advised(refusal):
    """The paths and globs that a refusal quotes, as a user would paste them."""
    return re.findall(r"'((?:/|\w+://)[^']*)'", str(refusal.value))


def shipped(shard):
    """The shard as an actor gets it."""
    return cloudpickle.loads(cloudpickle.dumps(shard))


def shards(inputs, **options):
    return discover(inputs, ReadOptions(**options)).shards


def names(inputs, **options):
    return [shard.name for shard in shards(inputs, **options)]


def chunks(inputs, **options):
    reading = ReadOptions(**options, partition_fields=ReadOptions(**options).all_fields)
    return [chunk for shard in shards(inputs, **options) for chunk in shipped(shard).read(reading)]


def column(inputs, field="text", **options):
    """A field's values, where no record may be bad."""
    read = chunks(inputs, **{"fields": (field,)} | options)
    assert not any(chunk.bad for chunk in read)
    return [value for chunk in read for value in chunk.values(field)]


def with_causes(inputs, **options):
    """The texts, and the cause for each bad line."""
    read = chunks(inputs, **options)
    field = ReadOptions(**options).fields[0]
    causes = {chunk.lines[position]: cause for chunk in read for position, cause in chunk.bad.items()}
    return [value for chunk in read for value in chunk.values(field)], causes
