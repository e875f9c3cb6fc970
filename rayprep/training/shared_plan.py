"""A large best-fit plan is built by one process of a machine, stored in the cache, and mapped by all.

The file holds a header of int64 (the format version, the number of pieces and the `PackingStats`, with -1
for None), then the plan's three arrays, and last a hash of all that.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from rayprep.corpus.cache import Cache, CachedFile
from rayprep.corpus.manifest import MASK
from rayprep.errors import warn
from rayprep.packing.options import PackingOptions
from rayprep.packing.plan import Plan, plan_rows
from rayprep.packing.stats import PackingStats
from rayprep.storage import StoreError, digest
from rayprep.training.token_view import TokenView

PLAN_VERSION = 3  # Increase this with any change to the file or to best-fit. It is part of the file's name.
FOLDER = "plans"
FOLDER_BYTES = 64 * 10**9
MIN_PIECES = 100_000  # A smaller plan takes a few hundredths of a second to build, so it is not stored.
HEADER_FIELDS = 2 + len(PackingStats.__struct_fields__)


@dataclass
class SharedPlan:
    """This holds what decides a plan. It pickles without the plan, which each process finds or builds."""

    tokens: TokenView
    packing: PackingOptions
    start_token: int
    window: int
    needs_masks: bool = True
    """An unpickled plan's dataset has its stats, so it reads the masks only if they change its rows."""
    _plan: Plan | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        needs_masks = self._plan.stats.unlabeled_documents > 0 if self._plan else self.needs_masks
        return SharedPlan, (self.tokens, self.packing, self.start_token, self.window, needs_masks)

    def get(self) -> Plan:
        self._plan = self._plan or self._find()
        return self._plan

    def _find(self) -> Plan:
        tokens, packing = self.tokens, self.packing
        num_rows = (tokens.num_tokens - self.start_token) // packing.seq_len
        # This estimate needs no index. It takes a shard's documents to be equally long.
        num_pieces = num_rows + sum(
            s.num_documents * (b - a) // s.num_tokens for s, _, a, b in tokens.extents
        )
        masks = [
            [e.shard.files[MASK].xxh3, e.first_document] for e in tokens.extents if MASK in e.shard.files
        ]
        if num_pieces < MIN_PIECES:
            return self._build(reads_masks=bool(masks) and self.needs_masks)
        # A plan that could not be written is not built again.
        build = functools.cache(lambda: self._build(reads_masks=bool(masks)))
        key = [tokens.layout, masks, vars(packing), self.start_token, self.window]
        name, size = f"{digest(key)}-v{PLAN_VERSION}", 12 * num_pieces + 8 * num_rows
        cache = Cache(tokens.files.cache.folder / FOLDER, FOLDER_BYTES)
        try:
            stored = cache.map(CachedFile.sealed(name, size, lambda: _encoded(build())))
        except StoreError:
            raise
        except OSError as error:
            warn(
                f"the best-fit plan cannot be kept in {cache.folder} ({error}), so each process builds its "
                "own. Set XDG_CACHE_HOME to a folder that can be written."
            )
            return build()
        return _decoded(stored, packing.seq_len)

    def _build(self, *, reads_masks: bool) -> Plan:
        self.tokens.load_indexes()
        offsets = self.tokens.offsets()
        first = int(offsets.searchsorted(self.start_token))
        supervision = self.tokens.supervision(self.packing.seq_len)[first:] if reads_masks else None
        plan = plan_rows(offsets[first:], self.packing, self.window, supervision)
        return replace(plan, stats=plan.stats + PackingStats(earlier_tokens=int(offsets[first])))


def _encoded(plan: Plan) -> list[Any]:
    counts = [-1 if count is None else count for count in msgspec.structs.astuple(plan.stats)]
    header = np.array([PLAN_VERSION, len(plan.origins), *counts], np.int64)
    return [header, plan.origins, plan.first_pieces, plan.lengths]


def _decoded(file: Any, seq_len: int) -> Plan:
    _, num_pieces, *counts = np.frombuffer(file, np.int64, HEADER_FIELDS).tolist()
    named = zip(PackingStats.__struct_fields__, counts, strict=True)
    stats = PackingStats(**{name: count for name, count in named if count != -1})
    wide = np.frombuffer(file, np.int64, HEADER_FIELDS + num_pieces + stats.num_rows + 1)
    origins, first_pieces = np.split(wide[HEADER_FIELDS:], [num_pieces])
    return Plan(seq_len, origins, np.frombuffer(file, np.int32, num_pieces, wide.nbytes), first_pieces, stats)
