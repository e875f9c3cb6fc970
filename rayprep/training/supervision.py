"""Reads a stored corpus's loss masks, to find what packing does to its supervised tokens."""

from collections.abc import Sequence

import numpy as np

from rayprep.corpus.damage import naming_damage
from rayprep.corpus.files import ShardFiles
from rayprep.corpus.manifest import MASK, ShardEntry
from rayprep.documents import Ids, batches_of, offsets_of
from rayprep.packing.labels import Supervision
from rayprep.storage import Hasher

READ_TOKENS = 1 << 22


def read_supervision(
    files: ShardFiles, shard: ShardEntry, first_document: int, lengths: Ids, seq_lens: Sequence[int]
) -> list[Supervision]:
    """Read and check a shard's mask, and count in it for each of these lengths of a row."""
    offsets, hasher = offsets_of(lengths), Hasher()
    parts: list[list[Supervision]] = [[] for _ in seq_lens]
    with naming_damage(files.root, shard.name):
        for batch in batches_of(lengths, READ_TOKENS):
            start, bounds = int(offsets[batch.start]), offsets_of(lengths[batch])
            mask = np.frombuffer(files.read(shard, MASK, start, int(bounds[-1])), np.uint8)
            hasher.update(mask.data)
            for found, seq_len in zip(parts, seq_lens, strict=True):
                found.append(Supervision.of(mask, bounds, seq_len, first_document + batch.start))
        shard.files[MASK].confirm(hasher.checksum, files.root / (shard.name + MASK))
    return list(map(Supervision.join, parts))
