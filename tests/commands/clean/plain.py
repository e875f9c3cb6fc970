"""Words and similarity, as the docs define them, on strings and sets. It shares no code with rayprep."""

import functools
import random
import re
import unicodedata
from itertools import groupby, pairwise

import regex

from tests.texts import real_texts

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
LETTER, MARK = r"[\p{L}\p{N}]", r"(?:(?!\u0338)[\p{Mn}\p{Mc}])"
WORD = regex.compile(rf"(?={LETTER})(?:{UNSPACED}{MARK}*|(?:(?!{UNSPACED})(?:{LETTER}|{MARK}))+)")
ENGLISH = sorted({word for text in real_texts()[:1500] for word in re.findall(r"\b[a-z]{3,12}\b", text)})
CHINESE = [chr(code) for code in range(0x4E00, 0x5400)]


def folded(text):
    text = unicodedata.normalize("NFKD", text).casefold()
    return re.sub("[–—−]", "-", re.sub("['‘’“”„«»]", '"', text))


def words(text):
    return WORD.findall(folded(text))


def words_with_symbols(text):
    text = folded(text)
    starts = [0, *(word.start() for word in WORD.finditer(text)), len(text)]
    return [word for a, b in pairwise(starts) if (word := "".join(text[a:b].split()))]


@functools.lru_cache(maxsize=4096)
def compared_words(text):
    found = words_with_symbols(text)
    units, place = [], 0
    for is_recent, run in groupby(word in found[max(n - 16, 0) : n] for n, word in enumerate(found)):
        stretch = found[place : (place := place + len(list(run)))]
        is_pattern = is_recent and len(stretch) >= 8
        for step, word in enumerate(stretch):
            unit, size = (" ".join(stretch), step) if is_pattern else word, len(regex.sub(MARK, "", word))
            units += [(unit, copy) for copy in range(size // 4 if size >= 16 else 1)]
    return units


def runs(found, size):
    return {tuple(found[start : start + size]) for start in range(max(len(found) - size + 1, 1))}


def ngrams(text, size):
    return runs(words(text), size)


def similarity(first, second, size=5):
    texts = compared_words(first), compared_words(second)
    a, b = (runs(text, size) for text in texts)
    repeats = any(2 * len(runs(text, size)) <= len(text) - size for text in texts)
    return min(len(a & b) / len(a | b), similarity(first, second, size * 4) if repeats else 1)


def prose(seed, length, language=ENGLISH):
    return random.Random(seed).choices(language, k=length)


def edited(text, seed, changes, language=ENGLISH):
    chance, text = random.Random(seed), list(text)
    for _ in range(changes):
        text[chance.randrange(len(text))] = chance.choice(language)
    return text


def written(text, seed=0):
    """Spell a list of words with some capitals and spacing, and a full stop after some words."""
    chance = random.Random(seed)
    gaps = [" "] * 8 + ["\n\n", "  "] if text[0].isascii() else [""] * 8 + ["\n", " "]
    return "".join(
        chance.choice([word] * 6 + [word.title(), word.upper()])
        + "." * (ord(word[-1]) % 9 == 0)
        + chance.choice(gaps)
        for word in text
    )
