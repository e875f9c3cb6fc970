"""These helpers feed lists of ids to a `RowPacker`."""

import numpy as np

from rayprep.commands.stream.row_packer import RowPacker
from rayprep.documents import Documents
from rayprep.packing.options import PackingOptions
from tests.corpora import flat

MODES = [
    ("concat", "split", False),
    ("best-fit", "split", False),
    ("best-fit", "truncate", False),
    ("best-fit", "drop", False),
    ("best-fit", "truncate", True),
    ("best-fit", "drop", True),
]


def chunk(documents, masks=None):
    lengths = np.array([len(document) for document in documents], np.int64)
    return Documents(flat(documents, np.uint32), lengths, None if masks is None else flat(masks, np.uint8))


def packer_for(has_masks=False, pad_id=0, **packing):
    return RowPacker(PackingOptions(**packing), dtype=np.dtype("<u2"), pad_id=pad_id, has_masks=has_masks)
