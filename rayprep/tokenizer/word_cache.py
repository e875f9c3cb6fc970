"""An engine for tokenizers that split text at whitespace, such as T5's, XLM-R's and BERT's.

The reference encodes each distinct word once, and a cache supplies the ids from then on. With T5 and XLM-R
a word is all the text between two spaces, so Chinese and Japanese gain little.
"""

import re
import string
from array import array
from collections.abc import Iterator
from itertools import filterfalse
from typing import Any

import msgspec
import numpy as np

from rayprep.documents import Documents
from rayprep.tokenizer.engines import ReferenceEngine
from rayprep.tokenizer.pipeline import steps_of

CACHE_BYTES = 200 << 20
ENTRY_BYTES = 160  # a str, a bytes object and their place in a dict
PIECE_CHARACTERS = 1 << 16  # A longer text is encoded in pieces, to bound the memory that its words take.

CUT_AT_WHITESPACE = {"WhitespaceSplit", "Whitespace", "BertPreTokenizer"}
LOOK_AT_ONE_CHARACTER = {"BertNormalizer", "Lowercase", "StripAccents", "Precompiled"}
LOOK_AT_ONE_CHARACTER |= {"NFC", "NFD", "NFKC", "NFKD"}
GAP = re.compile(r"[ \n\t\r]")
# None of these combines with another, so a word made of them normalizes one character at a time. They are
# ASCII, Latin, Greek, Cyrillic, punctuation, kana, Chinese characters and the full-width forms of ASCII.
STANDALONE = [(0x21, 0x7E), (0xC0, 0x24F), (0x391, 0x3C9), (0x400, 0x481), (0x2010, 0x2027), (0x3001, 0x3011)]
STANDALONE += [(0x3041, 0x3096), (0x30A1, 0x30FC), (0x4E00, 0x9FA5), (0xFF01, 0xFF5E)]


class WordRules(msgspec.Struct, frozen=True):
    """How to find a tokenizer's words, and which of them can go straight to its model."""

    pattern: str
    """A regular expression that matches each word."""
    plain: dict[str, str]
    """The normalized form of each character that neither ends a word nor starts an added token."""
    lead: str
    """What the pre-tokenizer puts before a word."""


def has_independent_words(pipeline: dict[str, Any]) -> bool:
    """Tell whether a word's ids are the same in any surrounding text."""
    normalizers = steps_of(pipeline["normalizer"])
    cutters = steps_of(pipeline["pre_tokenizer"])
    return (
        all(step["type"] in LOOK_AT_ONE_CHARACTER for step in normalizers)
        and any(step["type"] in CUT_AT_WHITESPACE for step in cutters[:1])
        and not any(step.get("prepend_scheme") == "first" for step in cutters)
        and all(map(_is_within_a_word, pipeline["added_tokens"]))
    )


def word_rules(pipeline: dict[str, Any], reference: ReferenceEngine) -> WordRules:
    """Work out the rules of a tokenizer that has independent words."""
    alone = _isolated_characters(pipeline)
    inner = rf"[^ \n\t\r{alone}]+"
    # A combining mark can normalize differently after a space than after a line break. Each word is encoded
    # with a space before it, so a word that may start with a mark keeps the line break or tab before it.
    no_mark = "".join(rf"\u{first:04x}-\u{last:04x}" for first, last in STANDALONE)
    pattern = "|".join([inner, *([f"[{alone}]"] if alone else []), rf"[\n\t\r](?![{no_mark}]){inner}"])
    match steps_of(pipeline["pre_tokenizer"]):
        case [{"type": "WhitespaceSplit" | "BertPreTokenizer"}]:
            lead = ""
        case [{"type": "WhitespaceSplit"}, {"type": "Metaspace", "prepend_scheme": "always"} as step]:
            lead = step["replacement"]
        case _:
            return WordRules(pattern, {}, "")
    return WordRules(pattern, dict(_plain_characters(pipeline, reference.tokenizer, lead)), lead)


class WordCacheEngine:
    """Threads can share it: entries are only ever added to a cache, and a full cache is replaced whole."""

    name = "word cache"

    def __init__(self, reference: ReferenceEngine, rules: WordRules) -> None:
        self._tokenizer, self._model = reference.tokenizer, reference.tokenizer.model
        self._find_words = re.compile(rules.pattern).findall
        plain = re.escape("".join(rules.plain))
        self._is_plain = re.compile(f"[{plain}]+" if plain else "(?!)").fullmatch
        self._normalized, self._lead = str.maketrans(rules.plain), rules.lead
        self._ids: dict[str, bytes] = {}
        self._size = 0

    def encode(self, texts: list[str]) -> Documents:
        ids, lengths = bytearray(), []
        for text in texts:
            start, size = 0, len(ids)
            while gap := GAP.search(text, start + PIECE_CHARACTERS):
                ids += self._encode_piece(text[start : gap.start()])
                start = gap.start()
            ids += self._encode_piece(text[start:])
            lengths.append((len(ids) - size) // 4)
        return Documents(np.frombuffer(ids, np.int32), np.array(lengths, np.int64))

    def _encode_piece(self, text: str) -> bytes:
        if self._size > CACHE_BYTES:
            self._ids, self._size = {}, 0
        cache = self._ids
        # The start of a text normalizes like the start of a line.
        words = self._find_words("\n" + text)
        for word in filterfalse(cache.__contains__, words):
            cache[word] = ids = array("i", self._encode_word(word)).tobytes()
            self._size += ENTRY_BYTES + 2 * len(word) + len(ids)
        return b"".join(map(cache.__getitem__, words))

    def _encode_word(self, word: str) -> list[int]:
        if self._is_plain(word):  # The reference's other steps take longer than its model.
            return [token.id for token in self._model.tokenize(self._lead + word.translate(self._normalized))]
        ids: list[int] = self._tokenizer.encode_batch_fast([" " + word], add_special_tokens=False)[0].ids
        return ids


def _is_within_a_word(token: dict[str, Any]) -> bool:
    """Tell whether an added token holds no space, even after a normalizer such as T5's turns "▁" into one."""
    return bool(re.fullmatch(r"[!-~]+" if token["normalized"] else r"\S+", token["content"]))


def _isolated_characters(pipeline: dict[str, Any]) -> str:
    """Return the characters that BERT's steps make words of their own, as the inside of a regex set."""
    normalizer, added = pipeline["normalizer"] or {}, pipeline["added_tokens"]
    kinds = normalizer.get("type"), pipeline["pre_tokenizer"]["type"]
    if kinds != ("BertNormalizer", "BertPreTokenizer") or any(token["single_word"] for token in added):
        return ""
    spelled = "".join(token["content"] for token in added)
    punctuation = re.escape("".join(mark for mark in string.punctuation if mark not in spelled))
    return punctuation + ("\u4e00-\u9fa5" if normalizer["handle_chinese_chars"] and spelled.isascii() else "")


def _plain_characters(pipeline: dict[str, Any], tokenizer: Any, lead: str) -> Iterator[tuple[str, str]]:
    normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    contents = [token["content"] for token in pipeline["added_tokens"]]
    starts = {text[:1] for content in contents for text in (content, normalize(content))} | {lead}
    for character in (chr(point) for first, last in STANDALONE for point in range(first, last + 1)):
        normalized = normalize(character)
        pieces = [piece for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str(f"a{normalized}a")]
        if normalized and pieces == [f"{lead}a{normalized}a"] and starts.isdisjoint(character + normalized):
            yield character, normalized
