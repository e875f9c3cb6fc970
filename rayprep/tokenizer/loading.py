"""From what the user names to a transformers tokenizer. Only the driver does this."""

import copy
import os
import tempfile
from pathlib import Path
from typing import Any

from rayprep.errors import RayprepError, require
from rayprep.tokenizer.unigram import restore_scores


def load_tokenizer(source: Any) -> Any:
    """A private copy, from a hub name, a folder, a `tokenizer.json` or a tokenizer object."""
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

    if isinstance(source, PreTrainedTokenizerBase):
        return _with_scores_of(getattr(source, "backend_tokenizer", None), copy.deepcopy(source))
    if isinstance(source, Tokenizer):
        return _with_scores_of(source, PreTrainedTokenizerFast(tokenizer_object=source))  # which copies it
    require(
        isinstance(source, str | os.PathLike),
        f"tokenizer must be a name, a path or a tokenizer object, not {type(source).__name__}",
    )
    try:
        tokenizer = _load_named(os.path.expanduser(source))
    except Exception as error:  # transformers raises many kinds, and tokenizers a bare Exception
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise RayprepError(
            f'cannot load the tokenizer "{source}": {cause}\n'
            "Give a hub name such as openai-community/gpt2, a folder or a tokenizer.json. "
            "A gated model needs `hf auth login`."
        ) from error
    # Given a model's config and no vocabulary, transformers makes up an empty tokenizer.
    require(len(tokenizer) > len(tokenizer.all_special_ids) + 1, f'"{source}" holds no tokenizer vocabulary')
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
        # The files beside it name the EOS, and can change the ids.
        has_config = any((path.parent / file).exists() for file in ("tokenizer_config.json", "config.json"))
        if path.name != "tokenizer.json" or not has_config:
            return PreTrainedTokenizerFast(tokenizer_file=name, name_or_path=name)
        name = str(path.absolute().parent)
    return AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def public_name(tokenizer: Any) -> str:
    """A name that is fit for a manifest: no absolute path."""
    name = str(tokenizer.name_or_path or type(tokenizer).__name__)
    return Path(os.path.abspath(name)).name if os.path.isabs(name) or os.path.exists(name) else name


def saved_files(tokenizer: Any) -> dict[str, bytes]:
    """The contents of a folder that AutoTokenizer loads."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
