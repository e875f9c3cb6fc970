"""Measure the peak resident size of one Ray worker, on ordinary documents and on one huge document."""

from benchmarks.bench import Bench
from benchmarks.download import NOT_BPE
from benchmarks.inputs import Texts, texts_in, write_texts
from benchmarks.report import Ratio, label, show_header, show_row

HUGE_BYTES = 61_000_000


def compare(bench: Bench) -> list[Ratio]:
    prose, huge = bench.prose(bench.effort.prose_mb), huge_document(bench)
    options = "--workers", 1, "--max-record-mb", 256  # JSON's escapes make the record larger than its text.
    show_header("Peak memory of one worker, GB", "prose", f"{huge.megabytes:.0f} MB record")
    for tokenizer in [*bench.bpe_tokenizers, *NOT_BPE]:
        commands = [bench.rayprep(texts.folder, *options, tokenizer=tokenizer) for texts in (prose, huge)]
        show_row(label(tokenizer), *(bench.measure(command).actor_memory / 1e9 for command in commands))
    return []


def huge_document(bench: Bench) -> Texts:
    """Join the first documents of the corpus."""
    joined = bytearray()
    for text in texts_in(bench.inputs.corpus):
        joined += f"{text}\n".encode()
        if len(joined) >= HUGE_BYTES:
            break
    return write_texts(bench.scratch / "huge", [joined[:HUGE_BYTES].decode(errors="ignore")])
