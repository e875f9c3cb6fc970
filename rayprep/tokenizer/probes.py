"""Texts on which tokenizer implementations tend to disagree."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

TEXTS = [
    "The quick brown fox, 12,345.678 times; it's what they'd've DON'T'S wanted.",
    " leading space",
    "trailing space ",
    " ",
    "\n",
    "a",
    "runs  of   spaces        \t\ttabs \n \r\n\r\n\n\n  lines\x0b\x0c\x85\xa0\u2003\u2028\u3000end  ",
    "def f(x):\n    return x**2 + 0x1F  # <b>/* {[()]} */</b> \\n ==> __init__ 1234567890123",
    "Grüße, déjà vu, de\u0301ja\u0300, ﬁn Å ª ½ ² İstanbul ſ ǅ ΣΊΣΥΦΟΣ \u0301x",
    "Привет, мир! 你好，世界。こんにちは ｶﾀｶﾅ 한국어 \u1112\u1161\u11ab สวัสดี नमस्ते مرحبا ٣٤٥ שלום",
    "😀👩\u200d👩\u200d👧 🇩🇪 ❤\ufe0f 𝔘𝔫𝔦 \U0010ffff \ue000 \ufeff\ufffd\u200b\xad ▁ a▁b ▁▁ Ġ ##ing",
    "\u0301a \u0340\u0301 b\n\u0340\u0301\tc \u0600 d \u0d4e e\r\nf\x0bg",
    "किताब 1000\u093e 1000\u20dd 1000Ⓐ",
    "controls \x00\x01\x1b[0m\x1c\x7f",
    "a" * 300 + " " * 70 + "=" * 200 + "\n" * 40 + "0" * 50,
]
# Another build of either library may follow another version of Unicode. U+180E was whitespace until 6.3, and
# the others are letters and digits that versions 15, 16 and 17 added.
VERSIONED = "\u180e\U00011f04\U00011f50\u1c89\U00010d40\u088f\U00011de0\U000323b0"


def probe_texts(added_tokens: list[dict[str, Any]]) -> list[str]:
    """Return the fixed texts, each added token in several surroundings, and overlapping added tokens."""
    contents = [token["content"] for token in added_tokens]
    in_context = [
        f"{token}a{token}b {token} c  {token}\n{token}{token.upper()}{following}_{token}"
        for token, following in zip(contents, contents[1:] + contents[:1], strict=True)
    ]
    normalized = [token["content"] for token in added_tokens if token["normalized"]]
    raw = [token["content"] for token in added_tokens if not token["normalized"]]
    stripping = [token["content"] for token in added_tokens if token["lstrip"] or token["rstrip"]]
    blank = [token for token in contents if token != token.strip()]
    beside_blanks = [f"a{other}{token}{other}b" for token in stripping[:16] for other in blank[:16]]
    # The reference matches raw tokens before normalized ones. An engine that matches both in one pass
    # differs where they overlap.
    overlaps = [*_overlaps(normalized, raw), *_overlaps(raw, normalized)]
    versioned = [f"a{character}'s  {character}1234" for character in VERSIONED]
    return [*TEXTS, *versioned, *in_context, *overlaps, *beside_blanks]


def _overlaps(firsts: list[str], seconds: list[str]) -> Iterator[str]:
    """Yield texts in which one token's end is another's start: "abc" and "cd" give "abcd"."""
    by_start = defaultdict(list)
    for second in seconds:
        for cut in range(1, len(second)):
            by_start[second[:cut]].append(second[cut:])
    for first in firsts:
        for cut in range(len(first)):
            yield from (first + rest for rest in by_start.get(first[cut:], [])[:2])
