"""Turn spans of characters into a mask over tokens. A token is supervised if it overlaps a span.

This needs each token's offset in the text, which fastokens does not give. So we look up each token's bytes,
its *spelling*. If the spellings join to exactly the text, their lengths give the offsets. If they do not, for
example because a normalizer changed the text, the reference encodes it again and gives the offsets.
"""

import re
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from rayprep.documents import Documents, Ids
from rayprep.tokenizer.audit import DISAGREEMENT, AuditedEngine, DocumentError
from rayprep.tokenizer.engine_choice import Engines
from rayprep.tokenizer.engines import PythonEngine

Span = tuple[int, int]
"""A span is the start and end of a slice of a text. A text's spans must be in order."""

_UNKNOWN = b"\xff"  # UTF-8 never has this byte, so this spelling matches no text.
_spellings: WeakKeyDictionary[Engines, Any] = WeakKeyDictionary()


def encode_with_mask(texts: list[str], spans: Sequence[Sequence[Span]], engine: AuditedEngine) -> Documents:
    """Return each text's bare ids and their loss mask.

    For example, "Answer: yes" with the span (8, 11) gives "Answer", ":", " yes" and the mask 0, 0, 1.
    """
    documents = engine.encode(texts)
    if engine.engines not in _spellings:
        _spellings[engine.engines] = _spell_vocabulary(engine)
    _, edges, spelled = _spellings[engine.engines].take(documents.ids).buffers()
    edges = np.frombuffer(edges, np.int64, len(documents.ids) + 1)
    spelled = spelled.to_pybytes()
    offsets, bounds = documents.offsets.tolist(), edges[documents.offsets].tolist()

    mask = np.zeros(len(documents.ids), np.uint8)
    byte_spans: list[int] = []
    for position, (text, its_spans) in enumerate(zip(texts, spans, strict=True)):
        if not its_spans:
            continue
        spelling, data = spelled[bounds[position] : bounds[position + 1]], text.encode()
        # SentencePiece puts a space before a text. That is harmless unless a span starts at 0.
        if spelling == data or (its_spans[0][0] and spelling == b" " + data):
            byte_spans += _in_bytes(text, its_spans, bounds[position + 1] - len(data))
        else:
            own = slice(offsets[position], offsets[position + 1])
            mask[own] = _reference_mask(text, its_spans, documents.ids[own], engine, position)
    firsts = np.searchsorted(edges, byte_spans[0::2], side="right") - 1
    lasts = np.searchsorted(edges, byte_spans[1::2], side="left")
    for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
        mask[first:last] = 1
    return Documents(documents.ids, documents.lengths, mask)


def _in_bytes(text: str, spans: Sequence[Span], base: int) -> list[int]:
    """Return each span's start and end in UTF-8 bytes, for a text that begins at byte `base`."""
    if text.isascii():
        return [base + place for span in spans for place in span]
    places, done = [], 0
    for span in spans:
        for place in span:
            base += len(text[done:place].encode())
            places.append(base)
            done = place
    return places


def _reference_mask(text: str, spans: Sequence[Span], ids: Ids, engine: AuditedEngine, position: int) -> Ids:
    mask = np.zeros(len(ids), np.uint8)
    if isinstance(engine.engines.reference, PythonEngine):
        for start, end in spans:
            first, last = (_count_tokens(text[:place], ids, engine, position) for place in (start, end))
            mask[first:last] = 1
        return mask
    encoding = engine.engines.reference.tokenizer.encode(text, add_special_tokens=False)
    if encoding.ids != ids.tolist():
        raise DocumentError(position, DISAGREEMENT)
    starts, ends = np.array(encoding.offsets).reshape(-1, 2).T
    for start, end in spans:
        mask[(ends > start) & (starts < end)] = 1
    return mask


def _count_tokens(opening: str, ids: Ids, engine: AuditedEngine, position: int) -> int:
    """Count the tokens in the opening of a text. Encoded alone, it must give the start of the text's ids."""
    own = engine.engines.reference.encode([opening]).ids
    if not np.array_equal(own, ids[: len(own)]):
        raise DocumentError(
            position,
            f"a token straddles the edge of the loss mask after {opening[-20:]!r}, and a tokenizer that runs "
            "in Python gives no offsets to resolve that; use a tokenizer that has a tokenizer.json",
        )
    return len(own)


def _spell_vocabulary(engine: AuditedEngine) -> Any:
    """Guess the bytes of each id. A wrong guess is safe, since spellings are compared with each text."""
    spellings = [_UNKNOWN] * engine.spec.info.vocab_size
    tokenizer = (
        None if isinstance(engine.engines.reference, PythonEngine) else engine.engines.reference.tokenizer
    )
    # T5 strips whitespace and then adds a space back. The spelling would match, but with wrong offsets.
    if tokenizer is not None and "Whitespace" not in (splitter := repr(tokenizer.pre_tokenizer)):
        spell = _spell_byte_level if "ByteLevel" in splitter else _spell_sentencepiece
        for token, id_ in tokenizer.get_vocab(with_added_tokens=False).items():
            spellings[id_] = spell(token) or _UNKNOWN
        for id_, added in tokenizer.get_added_tokens_decoder().items():
            spellings[id_] = _UNKNOWN if added.lstrip or added.rstrip else added.content.encode()
    return pa.array(spellings, pa.large_binary())


# Byte-level BPE writes the unprintable bytes, in order, as the characters from U+0100.
_UNPRINTABLE_BYTES = dict(enumerate([*range(0x21), *range(0x7F, 0xA1), 0xAD], start=0x100))


def _spell_byte_level(token: str) -> bytes:
    return token.translate(_UNPRINTABLE_BYTES).encode("latin-1", "replace")


def _spell_sentencepiece(token: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", token):
        return bytes.fromhex(token[3:5])
    return token.replace("▁", " ").encode()
