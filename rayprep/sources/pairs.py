"""Finds Megatron's pairs: the ids in `PREFIX.bin`, and their index in `PREFIX.idx`."""

import re
from collections.abc import Collection, Iterable

from rayprep.errors import require
from rayprep.sources.folders import Folder
from rayprep.sources.formats import parse_name
from rayprep.sources.globs import quoted
from rayprep.sources.listing import BIN, IDX, NAME_THE_FORMAT, Found, Prefix, about_files
from rayprep.sources.series import incomplete
from rayprep.storage import concurrently

# A corpus of rayprep's has these beside a pair.
MASK, KEPT = ".mask", ".parquet"
_NOT_TOKENS = re.compile("model|tokenizer|optimizer|training_args")
MOST_GROWTH = 10  # Ids take less than this many times the bytes of their text.


def find_pairs(prefixes: list[Prefix], whole: Collection[Folder]) -> tuple[list[Found], list[str]]:
    """Return the `.bin` of each whole pair, and warnings about what is left out."""
    each = map if all(prefix.folder.location.is_local for prefix in prefixes) else concurrently
    examined = list(zip(prefixes, each(_examine, prefixes), strict=True))
    pairs = [found for _, (found, _) in examined if found]
    lone = [prefix for prefix, (found, _) in examined if not found]
    if needed := [it for it in lone if it.folder in whole and not _NOT_TOKENS.search(it.name)]:
        missing = [prefix.relative + (IDX if prefix.entry(BIN) else BIN) for prefix in needed]
        raise incomplete(pairs[0].root.rstrip("/"), missing, pairs[0])
    kept = [prefix.relative + KEPT for prefix, (_, has_columns) in examined if has_columns]
    warnings = [
        *about_files([it.relative for it in lone], "A .bin without its .idx, or the reverse, is ignored"),
        *about_files(
            kept, "Only the ids of Megatron's files are read, and not the Parquet files beside them"
        ),
    ]
    return pairs, warnings


def passed_over(prefixes: Iterable[Prefix], files: list[Found], whole: Collection[Folder]) -> list[str]:
    """Return a sentence about the pairs that lie among other input. They must be able to come from it."""
    pairs = [prefix for prefix in prefixes if prefix.is_listed_whole]
    # A stray file of any other format lacks the field, and so causes an error.
    if (
        pairs
        and files
        and files[0].folder in whole
        and all(parse_name(found.relative).format == "text" for found in files)
    ):
        stems = tuple(parse_name(found.location.name).stem for found in files)
        tokens = pairs[0].entry(BIN)
        require(
            pairs[0].name.startswith(stems)
            or (tokens and tokens.size <= MOST_GROWTH * sum(found.size for found in files)),
            f"{pairs[0].location(BIN)} holds Megatron's ids, and is too large to come from the text beside "
            f'it. To read the ids, give `format="megatron"`; for the text, give {quoted([files[0].glob])}',
        )
    sentences = about_files(
        [prefix.relative + BIN for prefix in pairs],
        "Megatron's files are ignored, because other input lies beside them",
    )
    return [f'{sentence} To read them instead, give `format="megatron"`.' for sentence in sentences]


def _examine(prefix: Prefix) -> tuple[Found | None, bool]:
    """Return the pair if it is whole, and whether it has kept columns."""
    tokens, index, location = prefix.entry(BIN), prefix.entry(IDX), prefix.location(BIN)
    if not (tokens and index):
        there, missing = map(prefix.location, (BIN, IDX) if tokens else (IDX, BIN))
        require(
            not prefix.is_named and not prefix.is_listed_whole,
            f"{there}: Megatron's format needs {missing.name} beside it, which is missing; {NAME_THE_FORMAT}",
        )
        return None, False
    require(
        not prefix.entry(MASK),
        f"{location} has loss masks in {prefix.name}{MASK}, which would be lost. Give its corpus to the "
        "command that should use it, or export that to Parquet and read the ids from there",
    )
    found = Found(prefix.relative + BIN, location, prefix.folder, tokens, prefix.is_named, index)
    return found, prefix.entry(KEPT) is not None
