"""`report` writes one HTML page about a corpus, from its manifest, counts, indexes and loss masks."""

from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from rayprep.arguments import public
from rayprep.commands.inspect import Page
from rayprep.commands.inspect.charts import MAX_BARS, length_chart, rank_chart, shard_chart
from rayprep.commands.inspect.lengths import survey
from rayprep.commands.inspect.removals import item_hits, largest, largest_clusters, removed_by_source
from rayprep.corpus.reader import CorpusLike, stored_corpus
from rayprep.corpus.stored import StoredCorpus
from rayprep.declarations import as_flags
from rayprep.errors import require, warn
from rayprep.storage import Draft, Location, storage_errors
from rayprep.terminal import describe_reason, plural, printable, quantity
from rayprep.work.summary import folder_totals, spelled_special_tokens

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
