"""Megatron's files, written by its own builder."""

import numpy as np
import torch
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

import rayprep
from tests.tiny import ids_of, tokenize


def build(prefix, documents, dtype=np.uint16, *, sentence=1000, modes=None, num_ended=None):
    """Cut each document into sequences of `sentence` ids. Only the first `num_ended` are marked as ended."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype, multimodal=modes is not None)
    for number, ids in enumerate(documents):
        for start in range(0, len(ids), sentence):
            sequence = torch.from_numpy(np.array(ids[start : start + sentence]))
            builder.add_item(sequence, modes[number] if modes and start else 0)
        if num_ended is None or number < num_ended:
            builder.end_document()
    builder.finalize(f"{prefix}.idx")
    return prefix


def check_cleaning_and_blending(folder, place=str):
    """Take two pairs through tokenize, dedup and blend. `place` puts the folder where it is read."""
    files = {"web/a.bin": ids_of(["One.", "Two.", "", "One."]), "b.bin": ids_of(["", "Three.", "Four."])}
    for name, ids in files.items():
        build(folder / name.removesuffix(".bin"), ids, np.int32, sentence=2)
    old, run = place(folder), {"workers": 0, "progress": False}
    cleaned = rayprep.dedup(tokenize(old, f"{old}-tokens"), f"{old}-clean", **run)
    blended = rayprep.blend(cleaned, f"{old}-blend", **run)
    origins = map(blended.origin, range(len(blended)))
    found = sorted((it.input, it.record, ids.tolist()) for it, ids in zip(origins, blended, strict=True))
    kept = [("b.bin", 1), ("b.bin", 2), ("web/a.bin", 0), ("web/a.bin", 1)]
    assert found == [(name, record, files[name][record]) for name, record in kept]
