"""What every export gives: a list of output shards, and a way to write each."""

from dataclasses import dataclass
from typing import Any, Protocol

from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally


@dataclass(frozen=True)
class OutputShard:
    """One output shard."""

    name: str
    size: int
    """About how many bytes it reads."""
    revision: str
    """Changes when its contents would, so that a resumed export redoes it."""
    span: range
    """Which of the corpus's shards, documents or rows it holds, as its export sees fit."""


class Export(Protocol):
    """Pickled once to each actor, which then writes pieces."""

    @property
    def settings(self) -> dict[str, Any]:
        """All that changes the output, by the name of its option, as short JSON values."""

    @property
    def suffixes(self) -> tuple[str, ...]:
        """Of every file that a piece may have."""

    def pieces(self) -> list[OutputShard]: ...

    def write(self, piece: OutputShard, drafts: ShardDrafts) -> Tally:
        """Write `drafts[suffix]` for each file; the caller publishes them. Returns what was written."""
