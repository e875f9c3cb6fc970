"""Plain text. A document is the text's ids between the tokenizer's own tokens, and then the EOS."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import Documents, Ids, Kind, TokenizerInfo
from rayprep.records.encoder import EncodedRecords
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine

TEXT_FIELD = "text"


@dataclass(frozen=True)
class TextEncoder:
    field: str

    kind = Kind.TEXT

    @property
    def settings(self) -> dict[str, Any]:
        return {"text_field": self.field}

    def encode(self, chunk: Chunk, engine: Callable[[], AuditedEngine]) -> EncodedRecords:
        bad = dict(chunk.bad)
        texts, num_bytes = texts_of(chunk, self.field, bad)
        has_text = np.fromiter(map(bool, texts), bool, len(texts))
        return EncodedRecords(frame(engine().encode(texts), has_text, engine().spec.info), bad, num_bytes)


def texts_of(chunk: Chunk, field: str, bad: dict[int, str]) -> tuple[list[str], int]:
    """Return each record's text, and their size in UTF-8. A value that is not text goes to `bad`."""
    texts, num_bytes = [], 0
    for position, value in enumerate(chunk.values(field)):
        text = ""
        if isinstance(value, str):
            try:
                num_bytes += len(value) if value.isascii() else len(value.encode())
                text = value
            except UnicodeEncodeError:
                bad[position] = f'field "{field}" holds a lone surrogate, which is not valid Unicode'
        elif value is not None:
            bad[position] = f'field "{field}" is not text: {repr(value)[:40]}'
        texts.append(text)
    return texts, num_bytes


def frame(bare: Documents, has_text: NDArray[np.bool_], info: TokenizerInfo) -> Documents:
    """Put the prefix and suffix around each document that has text, and give the ids their stored type.

    With the suffix `[9]`, `[1, 2], [], [3]` becomes `[1, 2, 9], [], [3, 9]`.
    """
    prefix, suffix = np.array(info.prefix, info.dtype), np.array(info.suffix, info.dtype)
    pieces: list[Ids] = [suffix[:0]]
    for start, end in itertools.compress(itertools.pairwise(bare.offsets.tolist()), has_text.tolist()):
        pieces += prefix, bare.ids[start:end], suffix
    ids = np.concatenate(pieces, dtype=info.dtype, casting="unsafe")
    return Documents(ids, bare.lengths + has_text * (len(prefix) + len(suffix)))
