"""Printing a command's summary, and each of its warnings exactly once."""

import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rayprep.declarations import as_flags
from rayprep.errors import RayprepWarning
from rayprep.terminal import printable

_unprinted: dict[str, None] = {}  # The keys are the warnings that were raised, in order.


@contextmanager
def warnings_held_back() -> Iterator[None]:
    """Print rayprep's warnings when the command exits, except for those that its summary has shown."""
    show = warnings.showwarning

    def hold_back(message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, RayprepWarning):
            _unprinted[str(message)] = None
        else:
            show(message, *details, **more)

    _unprinted.clear()
    with warnings.catch_warnings(action="always", category=RayprepWarning):
        warnings.showwarning = hold_back
        try:
            yield
        except SystemExit:
            for message in _unprinted:
                print(f"warning: {as_flags(message)}", file=sys.stderr)
            raise


def print_summary(summary: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    if "warnings" in summary:
        for warning in summary["warnings"]:
            _unprinted.pop(printable(warning), None)
        summary["warnings"] = [as_flags(warning) for warning in dict.fromkeys(summary["warnings"])]
    for key in "engine_reason", "megatron_obstacle":
        if summary.get(key):
            summary[key] = as_flags(summary[key])
    if as_json:
        json.dump(summary, sys.stdout)
        print()
    else:
        for line in lines:
            print(printable(line))
    sys.stdout.flush()  # At this point, a closed pipe or a full disk can still be reported.
