"""`PackedDataset` presents a stored corpus as rows of one length, without copying it."""

import copy
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Self

from rayprep.arguments import checks_arguments
from rayprep.corpus.reader import Corpus, stored_corpus
from rayprep.errors import require, whole_number
from rayprep.options import PathLike
from rayprep.packing.options import BatchFormat, LongDocuments, PackingOptions, Strategy
from rayprep.packing.plan import Plan, plan_rows
from rayprep.packing.rows import Rows
from rayprep.packing.stats import PackingStats
from rayprep.storage import digest
from rayprep.training.rows import PackedRows
from rayprep.training.split import split_documents
from rayprep.training.token_view import Span, TokenView

# Best-fit packs this many tokens at a time. That is enough to pack tightly, and it bounds the memory
# that sorting needs.
WINDOW_TOKENS = 1 << 31


class PackedDataset(PackedRows):
    """A corpus as rows of one length. It has a length, can be indexed, and is the same on every rank.

    `rows[i]` is a dict of `input_ids`, `position_ids` and `labels`. The tokens are read from the corpus
    when a row is asked for, so a pickled dataset is small. `stats` says what became of every token.

    Args:
        corpus: A corpus, or its folder.
        seq_len: The number of tokens in a row.
        strategy: "concat" joins all documents and cuts them into rows, which needs no set-up. It is the
            default for text. "best-fit" cuts no document that fits in a row; it first reads every index, and
            keeps a plan of up to 20 bytes for each piece. It is the default for fine-tuning data.
        long_documents: What best-fit does with a document that is longer than a row: "split" (the default
            for text), "truncate" (the default for fine-tuning data) or "drop".
        reset_positions: Start `position_ids` again at each document, instead of only at each row.
        segment_ids: Add a field that numbers a row's documents from 1, with 0 on padding.

    Example:
        >>> rows = rayprep.PackedDataset("tokens", seq_len=128)
        >>> rows[0]["input_ids"].shape
        (128,)
    """

    stats: PackingStats
    _plan: Plan | None

    @checks_arguments
    def __init__(
        self,
        corpus: Corpus | PathLike,
        *,
        seq_len: int,
        strategy: Strategy | None = PackingOptions.strategy,
        long_documents: LongDocuments | None = PackingOptions.long_documents,
        reset_positions: bool = BatchFormat.reset_positions,
        segment_ids: bool = BatchFormat.segment_ids,
    ) -> None:
        packing = PackingOptions(seq_len=seq_len, strategy=strategy, long_documents=long_documents)
        self._format = BatchFormat(reset_positions=reset_positions, segment_ids=segment_ids)
        stored = stored_corpus(corpus)
        self.seq_len = packing.seq_len
        self._path = stored.root.uri
        self._tokenizer = stored.manifest.tokenizer
        self._has_masks = stored.manifest.has_masks
        self._packing = packing = packing.resolved(has_masks=self._has_masks)
        self._digest = digest([stored.digest, self.seq_len, packing.strategy, packing.long_documents])
        self._pack(TokenView.of(stored))

    def __repr__(self) -> str:
        return (
            f"PackedDataset({self._path!r}, seq_len={self.seq_len}, "
            f"strategy={self._packing.strategy!r}, num_rows={len(self)})"
        )

    def __len__(self) -> int:
        return self.stats.num_rows

    def split(self, *, validation: float, seed: int = 0) -> tuple[Self, Self]:
        """Split the documents at random, and return a training dataset and a validation dataset.

        No document is on both sides, and the choice does not depend on how the rows are packed.

        Args:
            validation: The approximate share of the documents that go to validation, between 0 and 1.
            seed: The seed of the choice. It must be the same on every rank.
        """
        require(
            isinstance(validation, Real) and 0 < float(validation) < 1,
            f"`validation` must be a share of the documents, between 0 and 1, not {validation!r}",
        )
        share, seed = float(validation), whole_number("seed", seed, minimum=0)
        sides = copy.copy(self), copy.copy(self)
        for number, tokens in enumerate(split_documents(self._tokens, share, seed)):
            sides[number]._digest = digest([self._digest, share.hex(), seed, number])
            sides[number]._pack(tokens)
        return sides

    def _pack(self, tokens: TokenView) -> None:
        self._tokens = tokens
        if self._packing.strategy == "concat":
            self._plan, self.stats = None, PackingStats.of_concat(tokens.num_tokens, self.seq_len)
        else:
            self._plan = plan_rows(tokens.offsets(), self._packing, WINDOW_TOKENS)
            self.stats = self._plan.stats

    def _rows(self, numbers: Sequence[int], epoch: int = 0) -> Rows:
        dtype, pad_id = self._tokenizer.dtype, self._tokenizer.pad_id
        blank = Rows.blank(len(numbers), self.seq_len, dtype, pad_id, has_masks=self._has_masks)
        return self._tokens.read(map(self._plan.spans if self._plan else self._concat_spans, numbers), blank)

    def _concat_spans(self, row: int) -> Iterable[Span]:
        return [(row * self.seq_len, min((row + 1) * self.seq_len, self._tokens.num_tokens))]
