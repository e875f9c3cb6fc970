"""Side files: checksums, statistics and other files that lie beside the data and are not data.

Those that are well known are ignored. The doubtful ones are read, and an error about one advises a glob.
"""

import re
from collections import Counter, defaultdict
from fnmatch import fnmatchcase

from rayprep.sources.formats import parse_name
from rayprep.sources.globs import common_start
from rayprep.sources.listing import Found
from rayprep.terminal import plural, printable

_WELL_KNOWN_NAME = re.compile(
    r"((.*[-_.])?(md5|sha-?\d+|checksum)(sum)?s?"
    r"|urls|file[-_]?list|manifest|stat(istic)?s|metadata|vocab|merges"
    r"|(dev[-_])?requirements|robots|cmakelists|licen[cs]e-(mit|apache))\.txt",
    re.IGNORECASE,
)
_REQUIREMENT = r"-[-\w].*|[!-~]++(\s*,?\s*[<>=!~]=*\s*[\w.*+]+)*\s*([@;#\\].*)?"
# A document could have such a name too, so each name comes with the form that all its lines must have.
_LINES_BY_NAME = {
    r"(.*[-_.])?(md5|sha-?\d+|checksum|hashe?)(sum)?s?([-_.].*)?\.txt": r"(.*\W)?[0-9a-f]{32,}(\W.*)?",
    r"(.*[-_.])?(requirements|constraints)([-_.].*)?\.txt": _REQUIREMENT,
    r"robots\.txt": r"(user-agent|(dis)?allow|sitemap|crawl-delay|host):.*",
}
_DOUBTFUL_NAME = re.compile(
    r"(^|[-_.])(stat(istic)?s|meta(data)?|config|manifest|index|summary|schema|info|tokenizer|vocab)($|[-_.])",
    re.IGNORECASE,
)
SAMPLE_BYTES = 4096


def well_known(files: list[Found]) -> set[Found]:
    """Find the .txt files that are checksum lists, requirements and the like.

    In a folder of data in other formats, a well-known name is enough. Otherwise, or if the user named the
    file, its lines must also have the right form.
    """
    by_name = {
        found for found in files if _WELL_KNOWN_NAME.fullmatch(found.location.name) and not found.is_named
    }
    by_lines = {
        found
        for found in files
        if found.relative.lower().endswith(".txt")
        for name, lines in _LINES_BY_NAME.items()
        if re.fullmatch(name, found.location.name, re.IGNORECASE) and _all_lines_match(found, lines)
    }
    formats = {parse_name(found.relative).format for found in set(files) - by_name - by_lines}
    if not formats:  # The user asked for nothing else, so these files are the data.
        return set()
    return by_lines if formats & {"text", None} else by_lines | by_name


def mix_warnings(formats: list[str]) -> list[str]:
    counts = Counter(formats)
    if len(counts) < 2:
        return []
    each = ", ".join(plural(count, f"{name} file") for name, count in sorted(counts.items()))
    return [f"The inputs mix formats: {each}. If some of them are not data, choose the data with a glob."]


def advice(files: list[Found]) -> dict[Found, str]:
    """Write a sentence with a glob for each file that does not look like the data of its input argument."""
    by_root: dict[str, list[Found]] = defaultdict(list)
    for found in files:
        by_root[found.root].append(found)
    return {found: text for root, group in by_root.items() for found, text in _advice(root, group).items()}


def _advice(root: str, files: list[Found]) -> dict[Found, str]:
    likely = [found for found in files if not _DOUBTFUL_NAME.search(found.location.name)] or files
    sizes: Counter[str | None] = Counter()
    for found in likely:
        sizes[parse_name(found.relative).format] += found.size
    main_format = max(sizes, key=sizes.__getitem__)
    data = {found for found in likely if parse_name(found.relative).format == main_format}
    if len(data) == len(files):
        return {}
    globs = _globs(sorted(found.location.name for found in data))
    folder = root + "**/" * any("/" in found.relative for found in data)
    sentences, odd = {}, set(likely) - data
    for found in set(files) - data:
        glob = next((glob for glob in globs if not fnmatchcase(found.location.name, glob)), None)
        glob = glob if odd <= {found} else None  # It would leave out other data too.
        remedy = f"leave it out with a glob such as '{folder}{glob}'" if glob else "move it out of the folder"
        sentences[found] = printable(f"If this file is not data, {remedy}.", keep="")
    return sentences


def _globs(names: list[str]) -> list[str]:
    """List patterns that match all of these file names, the simplest first."""
    suffixes = [name.removeprefix(parse_name(name).stem) for name in names]
    suffix = common_start(suffixes) + "*" * (len(set(suffixes)) > 1)
    prefix = common_start([parse_name(name).stem for name in names]).rstrip("0123456789")
    globs = [f"*{suffix}", f"*[0-9]{suffix}", f"{prefix}*{suffix}", f"{prefix}{suffix}"]
    return [glob for glob in globs if all(fnmatchcase(name, glob) for name in names)]


def _all_lines_match(found: Found, pattern: str) -> bool:
    lines = found.location.read(0, SAMPLE_BYTES).decode("utf-8-sig", "replace").splitlines()
    whole = map(str.strip, lines if found.size <= SAMPLE_BYTES else lines[:-1])
    filled = [line for line in whole if line and not line.startswith("#")]
    return bool(filled) and all(re.fullmatch(pattern, line, re.IGNORECASE) for line in filled)
