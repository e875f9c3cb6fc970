"""`report` writes one HTML page about a corpus, from its manifest, counts, indexes and loss masks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import pairwise
from typing import Any, NamedTuple

import jinja2
import numpy as np
from numpy.typing import NDArray

from rayprep.arguments import public
from rayprep.commands.inspect import Page
from rayprep.commands.inspect.lengths import Lengths, survey
from rayprep.commands.inspect.removals import item_hits, largest, largest_clusters, removed_by_source
from rayprep.corpus.manifest import ShardEntry
from rayprep.corpus.reader import CorpusLike, stored_corpus
from rayprep.corpus.stored import StoredCorpus
from rayprep.errors import require, warn
from rayprep.options import as_flags
from rayprep.storage import Draft, Location, storage_errors
from rayprep.terminal import describe_reason, plural, printable, quantity
from rayprep.work.summary import folder_totals, spelled_special_tokens

# MERGED analysis/charts
# The report's charts are computed here, as positions from 0 to 1 that the template draws.
#
# A chart has a limited number of bars or points, however large the corpus is.

MAX_BARS = 60
CURVE_POINTS = 200

Ticks = list[tuple[float, str]]


class Bar(NamedTuple):
    left: float
    right: float
    height: float
    solid: float
    """The height up to which the bar is drawn in full colour. The rest is pale."""
    label: str


@dataclass(frozen=True)
class Chart:
    x_title: str
    y_title: str
    x_ticks: Ticks
    y_ticks: Ticks
    bars: list[Bar] = field(default_factory=list)
    curve: list[tuple[float, float]] = field(default_factory=list)


def length_chart(lengths: Lengths) -> Chart:
    """Make a histogram of lengths on a logarithmic axis. A bar includes its right edge, but not its left."""
    low = math.ceil(math.log2(lengths.values[0])) - 1
    octaves = max(math.ceil(math.log2(lengths.values[-1])) - low, 4)
    num_bars = octaves * min(4, MAX_BARS // octaves)
    edges = np.floor(2 ** (low + np.arange(num_bars + 1) * octaves / num_bars)).astype(np.int64)
    heights = np.bincount(edges.searchsorted(lengths.values) - 1, lengths.counts, num_bars).astype(np.int64)
    top, y_ticks = _linear_axis(int(heights.max()))
    bars = []
    for number, (height, (below, last)) in enumerate(zip(heights.tolist(), pairwise(edges), strict=True)):
        label = f"{plural(height, 'document')} of {below + 1:,} to {last:,} tokens"
        if height:
            bars.append(Bar(number / num_bars, (number + 1) / num_bars, height / top, height / top, label))
    powers = range(max(low, 0), low + octaves + 1, -(-octaves // 7))
    x_ticks = [((power - low) / octaves, _power_of_two(power)) for power in powers]
    return Chart("Tokens in a document", "Documents", x_ticks, y_ticks, bars)


def rank_chart(per_id: NDArray[np.int64]) -> Chart:
    counts = np.sort(per_id[per_id > 0])[::-1]
    ranks = np.unique(np.geomspace(1, len(counts), CURVE_POINTS).round().astype(np.int64))
    (width, x_ticks), (height, y_ticks) = _log_axis(len(counts)), _log_axis(int(counts[0]))
    xs, ys = np.log10(ranks) / width, np.log10(counts[ranks - 1]) / height
    curve = list(zip(xs.tolist(), ys.tolist(), strict=True))
    return Chart("Rank of a token", "Occurrences", x_ticks, y_ticks, curve=curve)


def shard_chart(shards: Sequence[ShardEntry]) -> Chart:
    """Make a chart with a bar for each shard or, if there are too many, for each run of shards.

    A run's bar is solid up to the size of its smallest shard, and pale up to that of its largest.
    """
    sizes = np.array([shard.num_tokens for shard in shards], np.int64)
    top, y_ticks = _linear_axis(int(sizes.max()))
    count, num_bars = len(shards), min(len(shards), MAX_BARS)
    bars, x_ticks = [], []
    for number in range(num_bars):
        first, end = number * count // num_bars, (number + 1) * count // num_bars
        smallest, largest = int(sizes[first:end].min()), int(sizes[first:end].max())
        label = f"{_short(shards[first].name)}: {plural(largest, 'token')}"
        if end - first > 1:
            names = f"{_short(shards[first].name)} to {_short(shards[end - 1].name)}"
            label = f"{names}: {end - first:,} shards of {smallest:,} to {largest:,} tokens"
        bars.append(Bar(number / num_bars, (number + 1) / num_bars, largest / top, smallest / top, label))
        if number % -(-num_bars // 6) == 0:
            x_ticks.append(((number + 0.5) / num_bars, f"{first + 1:,}"))
    return Chart("Shards, in order of name", "Tokens", x_ticks, y_ticks, bars)


def _linear_axis(largest: int) -> tuple[int, Ticks]:
    """Return a round number for the top of the axis, and ticks that reach it in at most five steps."""
    step = next(step for power in range(19) for n in (1, 2, 5) if (step := n * 10**power) * 5 >= largest)
    top = max(-(-largest // step), 1) * step
    return top, [(value / top, quantity(value)) for value in range(0, top + 1, step)]


def _log_axis(largest: int) -> tuple[float, Ticks]:
    """Return the axis's length in powers of ten, and its ticks."""
    decades = max(math.log10(largest), 1) * 1.04
    powers = range(0, int(decades) + 1, math.ceil(decades / 7))
    return decades, [(power / decades, quantity(10**power)) for power in powers]


def _power_of_two(power: int) -> str:
    return f"{2 ** (power % 10)}{['', 'K', 'M', 'G'][power // 10]}"


def _short(name: str) -> str:
    return name if len(name) <= 60 else f"…{name[-59:]}"


# MERGED analysis/report

NUM_LISTED = 12
NUM_UNUSED = 60
MAX_TOKEN_CHARACTERS = 32


@public
def report(corpus: CorpusLike, output: Page) -> None:
    """Write a self-contained HTML page about a corpus. It reads the counts, indexes and masks, and few ids.

    Example:
        >>> rayprep.report("tokens", "report.html")
    """
    stored, target = stored_corpus(corpus), Location.of_output(output)
    with storage_errors():
        require(not target.is_folder(), f"{target} is a folder; name a file, such as report.html")
        require(
            target.name.lower().endswith((".html", ".htm")) or not target.stat(),
            f"{target} exists and is not a web page; name a file such as report.html",
        )
        page = _template().render(_facts(stored))
        with Draft(target, target.parent) as draft:
            draft.write(page.encode())
            draft.publish()
    warn(*stored.warnings)


def _facts(corpus: StoredCorpus) -> dict[str, Any]:
    manifest, counts = corpus.manifest, corpus.counts
    total, info = manifest.total, manifest.tokenizer
    facts = {
        "name": corpus.location.name,
        "manifest": manifest,
        "total": total,
        "counts": counts,
        "warnings": [as_flags(warning) for warning in corpus.warnings],
        "folders": largest(folder_totals(corpus), lambda tally: tally.num_tokens),
        "blended": largest({use.name: use for use in manifest.sources}, lambda use: use.num_tokens),
        "num_blended_tokens": sum(use.num_tokens for use in manifest.sources),
        "sources": removed_by_source(corpus),
        "benchmarks": [benchmark for step in manifest.steps or () for benchmark in step.benchmarks],
        "items": sorted(item_hits(corpus), key=lambda hits: -hits.num_documents)[:NUM_LISTED],
        "most_skipped": sorted(
            (shard for shard in corpus.shards if shard.tally.num_skipped), key=lambda s: -s.tally.num_skipped
        )[:5],
    }
    if not total.num_tokens:
        return facts
    tokenizer, lengths, unused = corpus.load_tokenizer(), survey(corpus), counts.unused()
    special = {token: int(counts.per_id[id_]) for token, id_ in info.special_tokens.items()}
    return facts | {
        "lengths": lengths,
        "length_chart": length_chart(lengths),
        "rank_chart": rank_chart(counts.per_id),
        "shard_chart": shard_chart(corpus.shards),
        "shards_are_grouped": len(corpus.shards) > MAX_BARS,
        "shard_sizes": sorted(shard.num_tokens for shard in corpus.shards),
        "commonest": counts.commonest(NUM_LISTED),
        "rarest": counts.rarest(NUM_LISTED),
        "num_unused": len(unused),
        "unused": unused[np.linspace(0, len(unused) - 1, min(len(unused), NUM_UNUSED), dtype=int)].tolist(),
        "spelled": spelled_special_tokens(counts.per_id, total, info, manifest.kind),
        "special": sorted(((token, n) for token, n in special.items() if n), key=lambda item: -item[1]),
        "clusters": [
            (cluster, tokenizer.decode(cluster.start(corpus), skip_special_tokens=True))
            for cluster in largest_clusters(corpus, NUM_LISTED)
        ],
        "num_listed": NUM_LISTED,
        "text_of": lambda id_: _text_of(tokenizer, id_),
    }


def _text_of(tokenizer: Any, id_: int) -> str:
    """Return a token as readable text. For a fragment of a character, use the vocabulary's spelling."""
    spelling: str = tokenizer.convert_ids_to_tokens(id_) or ""
    text: str = tokenizer.decode([id_], clean_up_tokenization_spaces=False) if spelling else ""
    if "\ufffd" in text or spelling.startswith("▁"):  # Decoding one token alone drops its leading space.
        text = spelling.replace("▁", " ")
    if len(text) > MAX_TOKEN_CHARACTERS:
        text = f"{text[:MAX_TOKEN_CHARACTERS]}…"
    return text.replace(" ", "␣")


def _percent(part: float, whole: float = 1) -> str:
    """Format a share as a percentage, without ever rounding it to 0% or 100%."""
    share = part / whole if whole else 0
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def _as_text(value: object) -> object:
    """Escape control codes. Every value on the page passes through here, including names and tokens."""
    return value if hasattr(value, "__html__") else printable(str(value), keep="")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files(__package__) / "page" / name).read_text("utf-8")),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "commas": "{:,}".format,
        "reason": describe_reason,
        "percent": _percent,
        "plural": plural,
        "quantity": quantity,
    }
    return environment.get_template("report.html")
