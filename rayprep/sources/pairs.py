"""Megatron's data comes in pairs: the ids in `PREFIX.bin`, and their index in `PREFIX.idx`."""

from collections.abc import Iterable

from rayprep.errors import require
from rayprep.sources.listing import BIN, IDX, NAME_THE_FORMAT, Found, Prefix
from rayprep.storage import concurrently
from rayprep.terminal import plural, printable, some

# A corpus of rayprep's has these beside a pair.
MASK, KEPT = ".mask", ".parquet"


def find_pairs(prefixes: list[Prefix]) -> tuple[list[Found], list[str]]:
    """Return the `.bin` of each whole pair, and warnings about what is left out."""
    each = map if all(prefix.folder.location.is_local for prefix in prefixes) else concurrently
    examined = list(zip(prefixes, each(_examine, prefixes), strict=True))
    lone = [prefix.relative for prefix, (found, _) in examined if not found]
    kept = [prefix.relative + KEPT for prefix, (_, has_columns) in examined if has_columns]
    warnings = [
        *_about(lone, "A .bin without its .idx, or the reverse, is ignored"),
        *_about(kept, "Only the ids of Megatron's files are read, and not the Parquet files beside them"),
    ]
    return [found for _, (found, _) in examined if found], warnings


def passed_over(prefixes: Iterable[Prefix]) -> list[str]:
    """Return a sentence about the pairs that lie among other input, if there are any."""
    sentences = _about(
        [prefix.relative + BIN for prefix in prefixes if prefix.is_listed_whole],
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


def _about(names: list[str], text: str) -> list[str]:
    return [f"{text} ({plural(len(names), 'file')}: {printable(some(names, 3), keep='')})."] if names else []
