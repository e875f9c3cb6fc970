"""Load the tokenizer that the user names with transformers, or say why its files are not enough.

Only a `tokenizer.json` describes a whole tokenizer. Every other format leaves something out, such as the
split pattern or the BOS. rayprep never guesses the rest, because a wrong guess would give wrong ids.
"""

import copy
import logging
import os
import re
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rayprep.errors import RayprepError, require
from rayprep.tokenizer.pipeline import restore_scores

LOGGER = "transformers.tokenization_utils_tokenizers"  # This module builds a tokenizer from its files.
CONVERTER = "convert_slow_tokenizer.py"
NOTES = "_rayprep_doubts"
MISTRAL_FLAG = "fix_mistral_regex"
MISTRAL_PATTERN = (
    "transformers reports that this tokenizer may have an incorrect split pattern, as some of Mistral's do. "
    f'To get Mistral\'s own ids, add "{MISTRAL_FLAG}": true to its tokenizer_config.json, '
    f"or load it with {MISTRAL_FLAG}=True and pass the object."
)
# In a folder, the files to examine are those of the first glob here that matches any.
VOCABULARIES = ("tokenizer.json", "tekken*.json", "*.model", "*.model.v*", "*.tiktoken", "vocab.*", "*.gguf")

_GIVE_JSON = "Give the model's hub name, or a folder with its tokenizer.json and tokenizer_config.json"
_GIVE_FOLDER = (
    'Give a folder that has {} and a valid tokenizer_config.json with a "tokenizer_class", such as {}'
)
_GIVE_BOTH = _GIVE_FOLDER.format("vocab.json, merges.txt", "GPT2Tokenizer")


class Format(NamedTuple):
    start: bytes
    """A regular expression that matches the start of such a file."""
    description: str
    remedy: str


LFS_POINTER = Format(rb"version https://git-lfs\.", "only a Git LFS pointer", "Run `git lfs pull` to get it")
TIKTOKEN = Format(
    rb"(?:[A-Za-z0-9+/]+=* \d+\r?\n){2}",
    "a tiktoken vocabulary, which holds neither the split pattern nor the special tokens",
    f"{_GIVE_JSON}. If there is none, load the tokenizer with the model's own code and pass the object",
)
SENTENCEPIECE = Format(
    rb"(?s)\n.\n.*?\x15",  # the first piece and its score, in Protocol Buffers
    "a SentencePiece model",
    _GIVE_FOLDER.format("this file", "LlamaTokenizer")
    + ". It also needs `pip install sentencepiece protobuf`",
)
TEKKEN = Format(rb'(?s)\s*\{.*"default_vocab_size"', "a vocabulary in Mistral's Tekken format", _GIVE_JSON)
FORMATS = [
    LFS_POINTER,
    TIKTOKEN,
    SENTENCEPIECE,
    TEKKEN,
    Format(rb"GGUF", "a GGUF model, which holds only a converted copy of the tokenizer", _GIVE_JSON),
    Format(rb'\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\d+\s*,', "the vocabulary of a BPE tokenizer", _GIVE_BOTH),
    Format(rb"#version: ", "the list of merges of a BPE tokenizer", _GIVE_BOTH),
    Format(
        rb"(?:[^\s{]\S*\r?\n){8}", "a WordPiece vocabulary", _GIVE_FOLDER.format("vocab.txt", "BertTokenizer")
    ),
]


def load_tokenizer(given: Any) -> Any:
    """Return a private transformers tokenizer for a hub name, a folder, a `tokenizer.json` or an object."""
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

    if isinstance(given, PreTrainedTokenizerBase):
        require(
            type(given).__name__ != "MistralCommonBackend",
            "a MistralCommonBackend tokenizer is not supported; load it with mistral_format=False",
        )
        duplicate = copy.deepcopy(given)
        setattr(duplicate, NOTES, doubts_about(given))  # A copy of a backend lacks Mistral's flag.
        return _with_scores_of(getattr(given, "backend_tokenizer", None), duplicate)
    if isinstance(given, Tokenizer):
        return _with_scores_of(given, PreTrainedTokenizerFast(tokenizer_object=given))  # which copies it
    require(
        isinstance(given, str | os.PathLike),
        "`tokenizer` must be a hub name, a path, or a tokenizer of transformers or tokenizers, "
        f"not {type(given).__name__}",
    )
    name = os.path.expanduser(given)
    try:
        tokenizer = _noting_doubts(lambda: _load_named(name))
        # Given no vocabulary, transformers makes up an empty one. It reads a pointer's lines as tokens.
        is_empty = len(tokenizer) <= len(tokenizer.all_special_ids) + 1
        require(not is_empty and _converted_from(tokenizer) is not LFS_POINTER, "it holds no vocabulary.")
    except Exception as error:  # transformers raises many kinds, and tokenizers a bare Exception
        raise RayprepError(f'cannot load the tokenizer "{given}": {_explain(name, error)}') from error
    return tokenizer


def _with_scores_of(backend: Any, duplicate: Any) -> Any:
    from tokenizers.models import Unigram

    if backend is not None and isinstance(backend.model, Unigram):
        restore_scores(duplicate.backend_tokenizer, backend.to_str())
    return duplicate


def _load_named(name: str) -> Any:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    path = Path(name)
    if path.is_file():
        # The configs beside a tokenizer.json name the EOS, and can change the ids.
        has_config = any((path.parent / file).exists() for file in ("tokenizer_config.json", "config.json"))
        if path.name != "tokenizer.json" or not has_config:
            return PreTrainedTokenizerFast(tokenizer_file=name, name_or_path=name)
        name = str(path.absolute().parent)
    # Without `mistral_format`, the tokenizer's class would depend on whether mistral-common is installed.
    return AutoTokenizer.from_pretrained(name, trust_remote_code=False, mistral_format=False)


def _explain(name: str, error: Exception) -> str:
    """Give the cause and the remedy. Examine the files first, since transformers often misjudges them."""
    from huggingface_hub import try_to_load_from_cache

    path = Path(name)
    if not os.path.exists(name):
        with suppress(ValueError):  # it is not a valid hub name
            cached = try_to_load_from_cache(name, "tokenizer.model")
            path = Path(cached).parent if isinstance(cached, str) else path
    return (os.path.exists(path) and _diagnose(path)) or (
        f"{' '.join(str(error).split()) or type(error).__name__}\n"
        "Give a hub name such as openai-community/gpt2, a folder or a tokenizer.json. "
        "A gated model needs `hf auth login`. "
        "If the tokenizer has code of its own, load it yourself in Python and pass the object."
    )


def public_name(tokenizer: Any) -> str:
    """Return the name to store in a manifest. For a local path, that is only its last component."""
    name = str(tokenizer.name_or_path or type(tokenizer).__name__)
    return Path(os.path.abspath(name)).name if os.path.isabs(name) or os.path.exists(name) else name


def saved_files(tokenizer: Any) -> dict[str, bytes]:
    """Save the tokenizer as a folder that AutoTokenizer loads, and return each file's bytes by name."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def load_saved(files: dict[str, bytes]) -> Any:
    """Load a transformers tokenizer from what `saved_files` returned."""
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data)
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def _diagnose(path: Path) -> str | None:
    """Name the format and the remedy for a file or folder that did not load, if the format is recognized."""
    files = next(filter(None, (sorted(path.glob(glob)) for glob in VOCABULARIES)), [path])
    if files[0].name == "vocab.json":
        files += path.glob("merges.txt")
    found = {format: file for file in files if (format := _format_of(file))}
    if not found:
        return None
    format = min(found, key=FORMATS.index)
    return f"{found[format].name} is {format.description}. {format.remedy}."


def _converted_from(tokenizer: Any) -> Format | None:
    """Return the format that transformers built this tokenizer from, or None if it read a tokenizer.json."""
    file = _vocabulary_file(tokenizer)
    return None if (file.parent / "tokenizer.json").exists() else _format_of(file)


def refuse_guesses(tokenizer: Any) -> None:
    """Refuse a tokenizer for which transformers had to guess something that the ids depend on."""
    file, format = _vocabulary_file(tokenizer), _converted_from(tokenizer)
    is_guessed = (
        (format is TIKTOKEN and type(tokenizer).__module__.startswith("transformers."))
        or format is TEKKEN
        or (format is SENTENCEPIECE and not (file.parent / "tokenizer_config.json").exists())
    )
    if format and is_guessed:
        guess = "the split pattern" if format is TIKTOKEN else "whether a BOS goes before a text"
        raise RayprepError(
            f"the tokenizer's {file.name} is {format.description}. transformers guesses {guess}, "
            f"so the ids may not be the model's. {format.remedy}."
        )


def _vocabulary_file(tokenizer: Any) -> Path:
    return Path(str(tokenizer.init_kwargs.get("vocab_file") or ""))


def _format_of(file: Path) -> Format | None:
    try:
        with file.open("rb") as stream:
            start = stream.read(4096)
    except OSError:
        return None
    return next((format for format in FORMATS if re.match(format.start, start)), None)


def _noting_doubts(load: Callable[[], Any]) -> Any:
    """Load a tokenizer, and note on it each warning from building it, for the summary and the manifest.

    transformers warns once, in a log that may be silenced, and a run from the cache loads no tokenizer.
    """
    import transformers  # noqa: F401  Its import sets up its logging.

    logger, messages = logging.getLogger(LOGGER), []
    level = logger.level

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            messages.append(record.getMessage())
        return record.levelno < logging.WARNING

    logger.setLevel(min(logger.getEffectiveLevel(), logging.WARNING))
    logger.addFilter(note)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            tokenizer = load()
    finally:
        logger.removeFilter(note)
        logger.setLevel(level)
    messages += [str(warning.message) for warning in caught if warning.filename.endswith(CONVERTER)]
    notes = [f"transformers warns of this tokenizer: {text}" for text in messages if MISTRAL_FLAG not in text]
    setattr(tokenizer, NOTES, notes)
    return tokenizer


def doubts_about(tokenizer: Any) -> tuple[str, ...]:
    # transformers leaves the flag on the backend, so it is also there in a tokenizer that the user loaded.
    is_unfixed = getattr(getattr(tokenizer, "backend_tokenizer", None), MISTRAL_FLAG, None) is False
    return tuple(dict.fromkeys([*getattr(tokenizer, NOTES, ()), *[MISTRAL_PATTERN] * is_unfixed]))
