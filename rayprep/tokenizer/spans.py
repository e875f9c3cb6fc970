"""Relate tokens to their text: the bytes that each stands for, and the loss mask for spans of characters.

A token is supervised if it overlaps a span. This needs each token's offset in the text, which fastokens does
not give. So we look up each token's bytes, its *spelling*. If the spellings join to exactly the text, their
lengths give the offsets. If they do not, for example because a normalizer changed the text, the reference
encodes it again and gives the offsets.
"""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rayprep.documents import Documents, Ids
from rayprep.tokenizer.audit import DISAGREEMENT, AuditedEngine, DocumentError
from rayprep.tokenizer.engine_choice import Engines
from rayprep.tokenizer.engines import PythonEngine

Span = tuple[int, int]
"""A span is the start and end of a slice of a text. A text's spans must be in order."""
Places = NDArray[np.int64]

_UNKNOWN = b"\xff"  # UTF-8 never has this byte, so this spelling matches no text.
_spellings: WeakKeyDictionary[Engines, Any] = WeakKeyDictionary()

# Byte-level BPE writes the unprintable bytes, in order, as the characters from U+0100.
_UNPRINTABLE_BYTES = dict(enumerate([*range(0x21), *range(0x7F, 0xA1), 0xAD], start=0x100))
_BYTE_ALPHABET = {chr(point) for point in range(0x100 + len(_UNPRINTABLE_BYTES))}
_BYTE_ALPHABET -= set(map(chr, _UNPRINTABLE_BYTES.values()))


def encode_with_mask(texts: list[str], spans: Sequence[Sequence[Span]], engine: AuditedEngine) -> Documents:
    """Return each text's bare ids and their loss mask.

    For example, "Answer: yes" with the span (8, 11) gives "Answer", ":", " yes" and the mask 0, 0, 1.
    """
    documents = engine.encode(texts)
    if engine.engines not in _spellings:
        _spellings[engine.engines] = _spell_vocabulary(engine)
    _, token_edges, spelled = _spellings[engine.engines].take(documents.ids).buffers()
    edges, offsets = np.frombuffer(token_edges, np.int64, len(documents.ids) + 1), documents.offsets
    bounds = edges[offsets]
    spellings = pa.Array.from_buffers(pa.large_binary(), len(texts), [None, pa.py_buffer(bounds), spelled])
    data = pa.array(texts, pa.large_binary())

    owners = np.arange(len(texts)).repeat(np.fromiter(map(len, spans), np.int64, len(spans)))
    places = np.fromiter(chain.from_iterable(chain.from_iterable(spans)), np.int64).reshape(-1, 2)
    is_spelled = _spells(spellings, data, owners[places[:, 0] == 0])

    in_bytes = bounds[owners + 1, None] - _bytes_after(places, owners, texts, data)
    starts, ends = in_bytes[is_spelled[owners]].T
    mask = _marked(edges.searchsorted(starts, "right") - 1, edges.searchsorted(ends), len(documents.ids))
    for position in np.unique(owners[~is_spelled[owners]]).tolist():
        own = slice(offsets[position], offsets[position + 1])
        mask[own] = _reference_mask(texts[position], spans[position], documents.ids[own], engine, position)
    return Documents(documents.ids, documents.lengths, mask)


def token_bytes(tokenizer: Any, vocab_size: int) -> list[bytes]:
    """Return each id's bytes within a document, by a `tokenizers.Tokenizer`. A special token has none."""
    decode = tokenizer.decoder.decode if tokenizer.decoder else " ".join
    gap = decode(["a", "a"])[1:-1]  # WordPiece puts a space before each token that continues no word.
    special = {id_ for id_, added in tokenizer.get_added_tokens_decoder().items() if added.special}

    def bytes_of(id_: int) -> bytes:
        if id_ in special or (token := tokenizer.id_to_token(id_)) is None:
            return b""
        # Decoders treat the first and the last token differently, so the token gets two neighbours.
        text: str = decode(["a", token, "a"])[1:-1].removesuffix(gap)
        if "\ufffd" in text and re.fullmatch("<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        if "\ufffd" in text and set(token) <= _BYTE_ALPHABET:
            return _spell_byte_level(token)
        return text.encode()

    return list(map(bytes_of, range(vocab_size)))


def _spells(spellings: Any, data: Any, with_span_at_0: Places) -> NDArray[np.bool_]:
    """Tell for each text whether its tokens' spellings give it exactly."""
    import pyarrow.compute as pc  # This is slow to import, and plain text does not need it.

    is_spelled = np.array(pc.equal(spellings, data))
    if not is_spelled.all():
        # SentencePiece puts a space before a text. That is harmless unless a span starts at 0.
        is_spaced = np.array(pc.equal(spellings, pc.binary_replace_slice(data, 0, 0, " ")))
        is_spaced[with_span_at_0] = False
        is_spelled |= is_spaced
    return is_spelled


def _bytes_after(places: Places, owners: Places, texts: list[str], data: Any) -> Places:
    """Count the UTF-8 bytes from each place, which is a number of characters, to the end of its text."""
    _, bounds, buffer = data.buffers()
    bounds = np.frombuffer(bounds, np.int64, len(texts) + 1)
    # An extra byte is any but the first of a character. The extra byte number N, at byte B, comes after the
    # start of B - N characters. Searching those counts tells how many extra bytes come before a character.
    extra = np.flatnonzero(np.frombuffer(buffer, np.int8, bounds[-1]) < -0x40)
    characters = (bounds - extra.searchsorted(bounds))[owners, None] + places
    after = bounds[owners + 1, None] - characters
    return np.asarray(after - (extra - np.arange(len(extra))).searchsorted(characters, "right"))


def _marked(firsts: Places, lasts: Places, length: int) -> NDArray[np.uint8]:
    """Return ones from each first to its last, and zeros elsewhere. Two ranges may share a token."""
    cuts = np.maximum.accumulate(np.column_stack([firsts, lasts]).ravel())
    runs = np.diff(cuts, prepend=0, append=length)
    return (np.arange(len(runs)) % 2).astype(np.uint8).repeat(runs)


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


def _spell_byte_level(token: str) -> bytes:
    return token.translate(_UNPRINTABLE_BYTES).encode("latin-1", "replace")


def _spell_sentencepiece(token: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", token):
        return bytes.fromhex(token[3:5])
    return token.replace("▁", " ").encode()
