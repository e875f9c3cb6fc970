"""`dedup` and `decontaminate`."""

import functools
import time
from collections.abc import Iterable
from typing import Any

import msgspec

from rayprep.arguments import InputsLike, checks_arguments
from rayprep.commands.clean.decontaminate.benchmarks import read_benchmarks
from rayprep.commands.clean.decontaminate.search import ContaminationSearch
from rayprep.commands.clean.dedup.search import DuplicateSearch
from rayprep.commands.clean.job import CleaningJob, Search
from rayprep.corpus.reader import Corpus, stored_corpus
from rayprep.corpus.stored import StoredCorpus
from rayprep.options import (
    Compression,
    DecontaminationOptions,
    DedupOptions,
    FieldNames,
    FileOptions,
    Format,
    OnError,
    PathLike,
    ResumeOptions,
    RunOptions,
    TextUnit,
    field_names,
)
from rayprep.storage import Location, storage_errors
from rayprep.work.running import Corpora, derive, stored_corpora
from rayprep.work.summary import folders_summary, token_summary, totals_summary


@checks_arguments
def dedup(
    corpus: Corpus | PathLike,
    output: PathLike,
    *,
    exact: bool = DedupOptions.exact,
    threshold: float = DedupOptions.threshold,
    against: Corpora | None = None,
    overwrite: bool = ResumeOptions.overwrite,
    prune: bool = ResumeOptions.prune,
    repair: bool = ResumeOptions.repair,
    workers: int | None = RunOptions.workers,
    address: str | None = RunOptions.address,
    progress: bool = RunOptions.progress,
    verbose: bool = RunOptions.verbose,
) -> Corpus:
    """Write a copy of a corpus in which the duplicates are empty. The earliest of them stays.

    A document goes only if it was compared with one that stays. The same call, made again, resumes. The
    returned corpus has the run's `summary`.

    Args:
        corpus: A corpus, or its folder.
        output: The folder to write, as a path or a URI.
        exact: Remove only documents whose tokens are identical.
        threshold: The least similarity of a duplicate: the Jaccard index of two documents' sets of word
            5-grams. A word includes the symbols after it.
        against: Other corpora. Whatever they already have is removed too.
        overwrite: Start again from nothing. Only the files that rayprep wrote are deleted.
        prune: Delete the shards that the corpus no longer has, instead of refusing to run.
        repair: Check the finished files against their checksums, and write the damaged ones again.
        workers: Use at most this many Ray actors, or with 0 only the calling thread. By default, a small
            job runs on threads, and any other on one actor for each CPU.
        address: The HOST:PORT of a Ray cluster. The default is a Ray that is running, or this machine.
        progress: Show progress on stderr.
        verbose: Show Ray's own messages.

    Example:
        >>> unique = rayprep.dedup("tokens", "unique", threshold=0.9)
        >>> len(unique) == len(rayprep.load("tokens"))
        True
    """
    arguments, started, root = locals(), time.monotonic(), Location.of_output(output)
    DedupOptions.among(arguments)
    search = DuplicateSearch(
        stored_corpus(corpus), stored_corpora(against), None if exact else float(threshold)
    )
    return _clean(search, root, arguments, started)


@checks_arguments
def decontaminate(
    corpus: Corpus | PathLike,
    output: PathLike,
    *,
    benchmark: InputsLike,
    fields: str | Iterable[str] | None = None,
    ngram: int = DecontaminationOptions.ngram,
    boilerplate: int | None = DecontaminationOptions.boilerplate,
    format: Format | None = FileOptions.format,
    compression: Compression | None = FileOptions.compression,
    encoding: str = FileOptions.encoding,
    text_unit: TextUnit = FileOptions.text_unit,
    records_field: str | None = FileOptions.records_field,
    columns: FieldNames | None = FileOptions.columns,
    no_quoting: bool = FileOptions.no_quoting,
    max_record_mb: float = FileOptions.max_record_mb,
    on_error: OnError = FileOptions.on_error,
    overwrite: bool = ResumeOptions.overwrite,
    prune: bool = ResumeOptions.prune,
    repair: bool = ResumeOptions.repair,
    workers: int | None = RunOptions.workers,
    address: str | None = RunOptions.address,
    progress: bool = RunOptions.progress,
    verbose: bool = RunOptions.verbose,
) -> Corpus:
    """Write a copy of a corpus in which each document that quotes a benchmark item is empty.

    Case, spacing and punctuation do not matter. The same call, made again, resumes. The returned corpus has
    the run's `summary`.

    Args:
        corpus: A corpus, or its folder.
        output: The folder to write, as a path or a URI.
        benchmark: Any input of `tokenize`, or a list of them. A file is a benchmark, and a record an item.
        fields: The fields that hold an item's text, such as `["question", "answer"]`. The default is "text".
        ngram: The number of words in a row that a document must share with an item. A shorter field must
            occur whole, and an item of fewer than 8 words is not searched for.
        boilerplate: Ignore a part of an item that more than this many documents have without the rest.
            The default is 1,000, or a fifth of a smaller corpus.
        format, compression, encoding, text_unit, records_field, columns, no_quoting, max_record_mb: These
            say how the benchmarks' files are read, as they do for the inputs of `tokenize`.
        on_error: "fail" stops at a bad item. "skip" counts it among those that are not searched for.
        overwrite: Start again from nothing. Only the files that rayprep wrote are deleted.
        prune: Delete the shards that the corpus no longer has, instead of refusing to run.
        repair: Check the finished files against their checksums, and write the damaged ones again.
        workers: Use at most this many Ray actors, or with 0 only the calling thread. By default, a small
            job runs on threads, and any other on one actor for each CPU.
        address: The HOST:PORT of a Ray cluster. The default is a Ray that is running, or this machine.
        progress: Show progress on stderr.
        verbose: Show Ray's own messages.

    Example:
        >>> clean = rayprep.decontaminate("tokens", "clean", benchmark="shards/part-000.jsonl")
        >>> clean.summary["benchmarks"][0]["name"]
        'part-000'
    """
    arguments, started, root = locals(), time.monotonic(), Location.of_output(output)
    DecontaminationOptions.among(arguments)
    names, stored = field_names("fields", fields), stored_corpus(corpus)
    with storage_errors():
        benchmarks, ignored = read_benchmarks(benchmark, names, FileOptions.among(arguments), root)
    search = ContaminationSearch(stored, benchmarks, names, int(ngram), boilerplate and int(boilerplate))
    cleaned = _clean(search, root, arguments, started)
    cleaned.summary["passed_over"] = ignored
    return cleaned


def _clean(search: Search, root: Location, arguments: dict[str, object], started: float) -> Corpus:
    summarize = functools.partial(_summary, source=search.corpus)
    return derive(CleaningJob(search, root), search.corpora, root, arguments, started, summarize)


def _summary(cleaned: Corpus, source: StoredCorpus) -> dict[str, Any]:
    stored = stored_corpus(cleaned)
    step, before, after = (stored.manifest.steps or [])[-1], source.manifest.total, stored.manifest.total
    return {
        **totals_summary(cleaned),
        **token_summary(cleaned.counts.per_id, after, stored.manifest.tokenizer, stored.manifest.kind),
        "output": cleaned.path,
        "num_removed": before.num_tokenized - after.num_tokenized,
        "num_removed_tokens": before.num_tokens - after.num_tokens,
        "folders": folders_summary(stored),
        "benchmarks": msgspec.to_builtins(step.benchmarks),
    }
