"""A loader's saved state is defined here, and checked when it is loaded."""

from collections.abc import Mapping
from typing import Any

import msgspec

from rayprep.errors import RayprepError, require
from rayprep.training.history import Count, Stretch
from rayprep.training.rows import PackedRows

# Increase this with any change to the shuffle, the mixing, the split or best-fit. A saved position is
# meaningless once the order has changed.
STATE_VERSION = 1


class LoaderState(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The fields that have defaults are optional, and a loader that has not begun leaves them out.

    torch.distributed.checkpoint asks a checkpoint for every key of a new loader's state, and older
    checkpoints lack these.
    """

    format_version: int
    fingerprint: str
    """The digest of the rows. Saved states store it under this name."""
    seed: Count | None
    """The seed of the shuffle, or None if the loader does not shuffle."""
    epoch: Count
    position: Count
    """The number of rows that all ranks together have delivered in this epoch."""
    split: str | None = None
    """A digest of the documents that `split` chose. The fingerprint covers only its arguments."""
    history: list[Stretch] = []


def read_state(saved: Mapping[str, Any], rows: PackedRows, seed: int | None) -> LoaderState:
    """Parse a saved state, and refuse it unless it was saved for these rows and this seed."""
    if isinstance(saved, Mapping) and (version := saved.get("format_version")) not in (None, STATE_VERSION):
        raise RayprepError(
            f"this loader state has format version {version!r}, and this rayprep reads version "
            f"{STATE_VERSION}; resume with the version of rayprep that saved it"
        )
    try:
        state = msgspec.convert(saved, LoaderState)
    except msgspec.ValidationError as error:
        raise RayprepError(f"this is not what Loader.state_dict() returns: {error}") from error
    require(
        state.fingerprint == rows._digest,
        "this loader state was saved for different rows; resume with the same corpus, `seq_len`, "
        "`strategy`, `long_documents`, `drop_unlabeled`, `start_token`, split and mixture, or start a new "
        "epoch without the state",
    )
    require(
        state.split in (None, rows._split),
        "this loader state was saved when `split` chose other documents, so validation would now hold some "
        "that were trained on; resume with the version of rayprep that saved it",
    )
    order = "`shuffle=False`" if state.seed is None else f"`shuffle=True` and `seed={state.seed}`"
    require(state.seed == seed, f"this loader state was saved for a different order; resume with {order}")
    require(state.position <= len(rows), f"this loader state is at row {state.position} of only {len(rows)}")
    return state
