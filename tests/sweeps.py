"""Long lists of cases, of which `make check` runs a few and `make test` runs all."""

import pytest


def sweep(cases, *, first=0, quick=()):
    """Mark the cases `slow`, except the `first` few and those in `quick`. A tuple is several arguments."""
    cases = list(cases)
    assert all(case in cases for case in quick)
    return [
        case
        if number < first or case in quick
        else pytest.param(*case if isinstance(case, tuple) else [case], marks=pytest.mark.slow)
        for number, case in enumerate(cases)
    ]
