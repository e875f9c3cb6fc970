"""What the functions share that make one corpus from others."""

import os
import time
from collections.abc import Callable, Iterable
from typing import Any

from rayprep.api.running import Runners
from rayprep.corpus.reader import Corpus, load, stored_corpus
from rayprep.corpus.stored import StoredCorpus
from rayprep.errors import require, warn
from rayprep.options import PathLike, ResumeOptions, RunOptions
from rayprep.storage import Location, storage_errors
from rayprep.work.driver import Job, run_job
from rayprep.work.progress import Progress, displayed

Corpora = Corpus | PathLike | Iterable[Corpus | PathLike]


def stored_corpora(corpora: Corpora | None) -> list[StoredCorpus]:
    listed = [corpora] if isinstance(corpora, Corpus | str | os.PathLike) else list(corpora or ())
    return list(map(stored_corpus, listed))


def derive(
    job: Job,
    corpora: list[StoredCorpus],
    root: Location,
    arguments: dict[str, Any],
    started: float,
    summarize: Callable[[Corpus], dict[str, Any]],
) -> Corpus:
    """Run a job that reads these corpora, and return its result with the run's summary."""
    resume, run = ResumeOptions.among(arguments), RunOptions.among(arguments)
    for corpus in corpora:
        inner, outer = sorted((f"{it.resolved()}/" for it in (root, corpus.root)), key=len, reverse=True)
        require(not inner.startswith(outer), f"the output must be a folder apart from {corpus.root}")
    with storage_errors(), Runners(run) as runners, displayed(Progress("starting"), run.progress) as state:
        _, num_reused = run_job(job, root, resume, runners.open, state)
    result = load(root.uri)
    result.summary = summarize(result) | {
        "num_shards_reused": num_reused,
        "runner": runners.name,
        "seconds": round(time.monotonic() - started, 2),
    }
    warn(*result.summary["warnings"])
    return result
