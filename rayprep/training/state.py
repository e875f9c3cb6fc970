"""A loader's saved state."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from rayprep.errors import RayprepError, require

# Raise it with any change to the shuffle, the mixing, the split or best-fit: a position means nothing
# in another order.
STATE_VERSION = 1

Count = Annotated[int, msgspec.Meta(ge=0)]


class LoaderState(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int
    fingerprint: str
    seed: Count | None
    """None without a shuffle."""
    epoch: Count
    position: Count
    """How many rows of the epoch's order have been delivered, by all ranks together."""


def read_state(saved: Mapping[str, Any], rows_digest: str, seed: int | None, num_rows: int) -> LoaderState:
    """The saved state, if it belongs to this order of these rows."""
    if isinstance(saved, Mapping) and (version := saved.get("format_version")) not in (None, STATE_VERSION):
        raise RayprepError(
            f"this loader state has format version {version!r}, and this rayprep reads version "
            f"{STATE_VERSION}; resume with the rayprep that saved it"
        )
    try:
        state = msgspec.convert(saved, LoaderState)
    except msgspec.ValidationError as error:
        raise RayprepError(f"this is not what Loader.state_dict() returns: {error}") from error
    require(
        state.fingerprint == rows_digest,
        "this loader state is of other rows; resume with the same corpus, seq_len, strategy, "
        "long_documents, split and mixture, or start a new epoch without the state",
    )
    order = "shuffle=False" if state.seed is None else f"shuffle=True and seed={state.seed}"
    require(state.seed == seed, f"this loader state is of another order; resume with {order}")
    require(state.position <= num_rows, f"this loader state is at row {state.position} of only {num_rows}")
    return state
