"""Describe a tokenizer so that workers can run it without the hub, and usually without transformers."""

import pickle
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
import xxhash

from rayprep.documents import TokenizerInfo
from rayprep.errors import RayprepError, require
from rayprep.options import EngineChoice, RecordOptions
from rayprep.tokenizer.loading import doubts_about, public_name, refuse_guesses

# Tokenizer implementations tend to disagree on these.
AWKWARD_TEXTS = [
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

# Never change this text. Its ids are part of the stored digest of every tokenizer that runs in Python.
SIGNATURE = "The  quick Fox's 12,345 de\u0301jà-vu.\n\t你好"


@dataclass(frozen=True)
class EncodingOptions:
    """The user's options that affect the tokenizer."""

    eos: bool = not RecordOptions.no_eos
    eos_token: str | None = RecordOptions.eos_token
    split_special_tokens: bool = RecordOptions.split_special_tokens
    engine: EngineChoice = RecordOptions.engine


@dataclass(frozen=True)
class TokenizerSpec:
    """Everything that a worker needs to know about a tokenizer."""

    info: TokenizerInfo
    pipeline: str | None = field(repr=False)
    """The JSON of a `tokenizers.Tokenizer` that gives bare ids."""
    pickled: bytes | None = field(repr=False)
    """The transformers tokenizer itself, if it does some work in Python and so has no pipeline."""
    digest: str
    """A digest of everything that decides a text's bare ids."""
    split_special_tokens: bool
    engine: EngineChoice
    warnings: tuple[str, ...] = ()
    """Reasons to doubt that these are the ids that the model expects."""


@dataclass(frozen=True)
class ChatFacts:
    """What a tokenizer says about conversations."""

    template: str | dict[str, str] | None
    """Its chat template, or several by name."""
    named_tokens: dict[str, Any]
    """The variables that a template can use, such as `eos_token`."""
    special_tokens: list[str]
    splits_special_tokens: bool
    added_tokens: list[str]
    """The texts that always become a single token, whether they are special or not."""

    @classmethod
    def of(cls, tokenizer: Any) -> Self:
        added = tokenizer.added_tokens_decoder.values()
        return cls(
            template=tokenizer.chat_template,
            named_tokens=dict(tokenizer.special_tokens_map),
            special_tokens=[token.content for token in added if token.special],
            splits_special_tokens=bool(tokenizer.split_special_tokens),
            added_tokens=[token.content for token in added],
        )


def describe(tokenizer: Any, options: EncodingOptions) -> TokenizerSpec:
    """Build the spec of a transformers tokenizer. Pass a copy, as this clears its truncation and padding."""
    refuse_guesses(tokenizer)
    vocabulary = sorted((id_, token) for token, id_ in tokenizer.get_vocab().items())
    prefix, suffix = _surrounding_ids(tokenizer)
    suffix, eos_id = _ending(tokenizer, suffix, options)
    pipeline = _pipeline(tokenizer)
    model = pipeline["model"] if pipeline else {}
    require(not model.get("dropout"), "this tokenizer has BPE dropout, so its ids are random; turn it off")
    # The unknown token is not listed as special, since ordinary text can produce it. Byte-level BPE never
    # produces it, even if its config names one.
    unknown = None if model.get("type") == "BPE" and not model["unk_token"] else tokenizer.unk_token_id
    added = sorted(tokenizer.added_tokens_decoder.items())
    info = TokenizerInfo(
        name=public_name(tokenizer),
        vocabulary_digest=_digest(vocabulary),
        vocab_size=vocabulary[-1][0] + 1,
        prefix=tuple(prefix),
        suffix=tuple(suffix),
        eos_token=None if eos_id is None else tokenizer.convert_ids_to_tokens(eos_id),
        pad_id=next(i for i in (tokenizer.pad_token_id, eos_id, tokenizer.eos_token_id, 0) if i is not None),
        special_tokens={token.content: id_ for id_, token in added if token.special and id_ != unknown},
    )
    return TokenizerSpec(
        info=info,
        pipeline=msgspec.json.encode(pipeline).decode() if pipeline else None,
        pickled=None if pipeline else pickle.dumps(tokenizer),
        digest=_digest(
            pipeline or [type(tokenizer).__name__, vocabulary, _encodable(tokenizer, [SIGNATURE])]
        ),
        split_special_tokens=options.split_special_tokens or tokenizer.split_special_tokens,
        engine=options.engine,
        warnings=doubts_about(tokenizer),
    )


def unnamed_tokenizer() -> TokenizerSpec:
    """Return the spec for ready-made ids with no tokenizer. Any int32 is a valid id, and the pad id is 0."""
    info = TokenizerInfo("unnamed", "", 2**31 - 1, (), (), None, 0, {})
    return TokenizerSpec(info, None, None, "", False, RecordOptions.engine)


def bare_ids(tokenizer: Any, texts: list[str], **options: Any) -> list[list[int]]:
    """Encode texts with a transformers tokenizer, without special tokens, truncation or padding."""
    ids: list[list[int]] = tokenizer(
        texts, add_special_tokens=False, truncation=False, padding=False, verbose=False, **options
    ).input_ids
    return ids


def _encodable(tokenizer: Any, texts: Iterable[str]) -> list[tuple[str, list[int]]]:
    """Pair each text with its ids. Leave out those that a tokenizer with no unknown token cannot encode."""
    found = []
    for text in texts:
        with suppress(Exception):  # tokenizers raises a bare Exception
            found.append((text, bare_ids(tokenizer, [text])[0]))
    return [(text, ids) for text, ids in found if ids]


def _digest(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(value))


def _surrounding_ids(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the ids that the tokenizer puts before and after a text."""
    last_tokens = tokenizer.convert_ids_to_tokens(list(range(tokenizer.vocab_size)[-8:]))
    samples = _encodable(tokenizer, ["the a 1", *last_tokens])
    require(bool(samples), "this tokenizer gives no ids, even for the tokens of its own vocabulary")
    text, bare = samples[0]
    framed = tokenizer(text, truncation=False, padding=False, return_special_tokens_mask=True)
    start = [*framed.special_tokens_mask, 0].index(0)
    if framed.input_ids[start : start + len(bare)] != bare:
        raise RayprepError("this tokenizer's post-processor does more than put tokens around a text")
    return framed.input_ids[:start], framed.input_ids[start + len(bare) :]


def _ending(tokenizer: Any, suffix: list[int], options: EncodingOptions) -> tuple[list[int], int | None]:
    """Return the ids to put after each text, and the id among them that counts as the EOS."""
    if options.eos_token is not None:
        eos_id = tokenizer.get_vocab().get(options.eos_token)
        require(eos_id is not None, f'`eos_token` "{options.eos_token}" is not a token of this tokenizer')
        return (suffix if suffix[-1:] == [eos_id] else [*suffix, eos_id]), eos_id
    ends = [id_ for id_ in suffix if id_ in (tokenizer.eos_token_id, tokenizer.sep_token_id)]
    if ends or (suffix and tokenizer.eos_token_id is None):  # a bare tokenizer.json names no end token
        return suffix, (ends or suffix)[-1]
    if not options.eos:
        return suffix, None
    require(
        tokenizer.eos_token_id is not None,
        "this tokenizer has no EOS token; name one with `eos_token`, or pass `no_eos=True`",
    )
    return [*suffix, tokenizer.eos_token_id], tokenizer.eos_token_id


def _pipeline(tokenizer: Any) -> dict[str, Any] | None:
    """Return the pipeline, or None if it alone would not give the tokenizer's ids.

    It is taken from the loaded object and not from the file, because AutoTokenizer rewrites some pipelines.
    """
    samples = _encodable(
        tokenizer, [*AWKWARD_TEXTS, *(f"a {token} b" for token in tokenizer.all_special_tokens)]
    )
    try:
        backend = tokenizer.backend_tokenizer
        pipeline: dict[str, Any] = msgspec.json.decode(backend.to_str())
    except Exception:  # it has no backend, or one with Python parts
        return None
    if any(backend.encode(text, add_special_tokens=False).ids != ids for text, ids in samples):
        return None
    return pipeline | {"truncation": None, "padding": None, "post_processor": None, "decoder": None}
