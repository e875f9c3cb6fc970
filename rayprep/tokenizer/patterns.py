r"""Make a tokenizer's regular expressions mean the same to fastokens as to the reference.

The reference matches patterns with Oniguruma. fastokens has hand-written scanners for the patterns of the
best-known models. Those agree with Oniguruma, except on a long s (U+017F) after an apostrophe, and
`FastEngine` refuses a text that has one. fastokens gives any other pattern to PCRE2 or fancy-regex, which
read much of the syntax differently:

    \s                         PCRE2 also matches U+180E
    \p{Han} and other scripts  PCRE2 also matches the punctuation that is used with the script
    \w \b \h \v [[:alpha:]]    match other characters
    ^ $ {1,3}+ (?i:ss)         have other meanings

fastokens also cuts a long text into pieces, and reuses the matches of the previous text if both start alike.
That is exact only if no match depends on text more than 64 bytes past its end, not counting whitespace.

So an uncommon pattern is accepted only if all its syntax is known to be safe, and the first two rows above
are rewritten. A tokenizer with any other pattern runs on the reference.
"""

import re
from typing import Any

from rayprep.tokenizer.pipeline import outline_of, steps_of

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

# Patterns of well-known models whose syntax is not safe, each with an equivalent whose syntax is.
_EQUIVALENTS = {
    r" ?[^(\s|[.,!?…。，、।۔،])]+": r" ?[^(\s|.,!?…。，、।۔،)]+",  # Bloom
    r"\s+$": r"\s+(?![^\n])",  # DeepSeek V2
}
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Latin")
_RESPELLED = {r"\s": r"\p{White_Space}", r"\S": r"\P{White_Space}"}
_RESPELLED |= {rf"\{p}{{{script}}}": rf"\{p}{{sc={script}}}" for p in "pP" for script in _SCRIPTS}

# The grammar of safe patterns, from the smallest piece up.
_PROPERTY = r"\\[pP]\{(?:[LMNPSZC][a-z]?|" + "|".join(_SCRIPTS) + r")\}"
_ESCAPE = rf"{_PROPERTY}|\\[sSdDrntf]|\\(?![<>])[ -/:-@\[-`{{-~]|\\x\{{[0-9A-Fa-f]+\}}"
_SET = rf"\[\^?+(?:(?!&&|--|~~)(?:{_ESCAPE}|[^\\\[\]]))++\]"
_CHARACTER = rf"(?:{_ESCAPE}|{_SET}|[^\\\[\](){{}}|?*+^$])"
_SPACE = r"(?:\\[srnt]|[ \r\n\t]|\[(?:\\[srnt]|[ \r\n\t])+\])"
_REPEAT = r"(?:\+\+?|\{[1-4],?\}|\{1,[1-9]\d*\})"
_SUFFIX = r"'?(?:[stmd]|re|ve|ll|\[[stmdSTMD]+\]|\[[rvlRVL]+\]\[[elEL]+\])"
_CONTRACTION = rf"\(\?i?:{_SUFFIX}(?:\|{_SUFFIX})*\)"  # such as (?i:'s|'ll) or (?:'[sS]|'[lL][lL])
# Whatever follows a repeat is optional, so a match never backtracks out of a long run.
_WORD = (
    rf"(?:{_CHARACTER}\?\+?){{0,2}}(?:{_CHARACTER}{{1,4}}{_REPEAT}?|'?{_CONTRACTION})"
    rf"(?:{_CHARACTER}[?*]\+?|{_CONTRACTION}\?){{0,2}}"
)
_WHITESPACE = rf"(?:{_SPACE}[?*])?{_SPACE}\+?(?:\(\?!(?:\\S|\[\^\\n\])\))?"
_SAFE = rf"(?:(?:{_WORD}|{_WHITESPACE})(?:\|(?!\Z)|\Z))++"


def _cased_words(ending: str = "", limit: str = "") -> str:
    upper, lower = f"[{_UPPER}{limit}]", f"[{_LOWER}{limit}]"
    return f"{_LEAD}{upper}*{lower}+{ending}|{_LEAD}{upper}+{lower}*{ending}"


# fastokens uses a scanner only for these very strings, so rewriting them would make it slower.
SCANNED = {
    "Llama 3": [rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"],
    "Qwen 2": [rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"],
    "Qwen 3.5": [
        rf"{_CONTRACTIONS}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
    ],
    "Tekken": [_cased_words() + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES],
    "o200k": [_cased_words(f"{_CONTRACTIONS}?") + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES],
    "Kimi": [
        r"[\p{Han}]+|"
        + _cased_words(f"{_CONTRACTIONS}?", r"&&[^\p{Han}]")
        + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
        + _SPACES
    ],
    "DeepSeek V3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
        "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}


def portable_stages(pipeline: dict[str, Any]) -> dict[str, Any]:
    """Return the stages that had to be rewritten for fastokens. Raise ValueError for an unsafe pattern."""
    names = [] if _has_scanner(pipeline) else ["normalizer", "pre_tokenizer"]
    rewritten = {name: _rewrite(pipeline[name]) for name in names}
    return {name: stage for name, stage in rewritten.items() if stage != pipeline[name]}


def has_uncommon_pattern(pipeline_json: str | None) -> bool:
    """Tell whether this is a BPE tokenizer with a pattern that fastokens cannot be given as it is."""
    if pipeline_json is None or (pipeline := outline_of(pipeline_json))["model"]["type"] != "BPE":
        return False
    try:
        return bool(portable_stages(pipeline))
    except ValueError:
        return True


def _has_scanner(pipeline: dict[str, Any]) -> bool:
    """Tell whether to rely on a scanner. All but the last condition are those of fastokens itself."""
    *splits, last = steps_of(pipeline["pre_tokenizer"]) or [{}]
    modes = [("Isolated", False), ("Removed", True)] if len(splits) == 1 else [("Isolated", False)]
    return (
        [split.get("pattern", {}).get("Regex") for split in splits] in SCANNED.values()
        and all((split["behavior"], split["invert"]) in modes for split in splits)
        and (last["type"], last.get("use_regex"), last.get("add_prefix_space")) == ("ByteLevel", False, False)
        and not any(map(pipeline["model"].get, ["continuing_subword_prefix", "end_of_word_suffix"]))
        # Another normalizer could write an apostrophe or a long s that `FastEngine` does not see.
        and all(step["type"] in ("NFC", "Lowercase") for step in steps_of(pipeline["normalizer"]))
    )


def _rewrite(value: Any) -> Any:
    """Copy a stage's JSON, with every pattern in it rewritten."""
    if isinstance(value, dict):
        return {key: _portable(item) if key == "Regex" else _rewrite(item) for key, item in value.items()}
    return list(map(_rewrite, value)) if isinstance(value, list) else value


def _portable(pattern: str) -> str:
    pattern = _EQUIVALENTS.get(pattern, pattern)
    if not re.fullmatch(_SAFE, pattern):
        raise ValueError(f"it may match the pattern {pattern!r} differently from the reference")
    return re.sub(rf"{_PROPERTY}|\\.", lambda escape: _RESPELLED.get(escape[0], escape[0]), pattern)
