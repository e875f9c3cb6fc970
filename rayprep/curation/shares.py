"""Dividing a total by weights, in exact arithmetic."""

import math
from fractions import Fraction
from numbers import Real

from rayprep.errors import require


def shares_of(weights: list[float]) -> list[Fraction]:
    require(
        all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in weights)
        and any(weights),
        f"`weights` must be finite numbers, 0 or more, with at least one above 0, not {weights}",
    )
    exact = [Fraction(str(float(weight))) for weight in weights]  # 0.7 means exactly 7/10.
    total = sum(exact)
    return [weight / total for weight in exact]


def apportion(total: int, shares: list[Fraction]) -> list[int]:
    """Divide `total` by the shares. Round each count down, then add 1 to those that lost the most."""
    counts = [math.floor(total * share) for share in shares]
    by_remainder = sorted(range(len(shares)), key=lambda index: counts[index] - total * shares[index])
    for index in by_remainder[: total - sum(counts)]:
        counts[index] += 1
    return counts


def quotas_of(available: list[int], shares: list[Fraction] | None, total: int | None) -> list[int]:
    """Return how many tokens a blend takes from each source.

    The default shares are the sources' sizes. The default total is the largest that repeats nothing.
    """
    shares = shares or [Fraction(size, sum(available)) for size in available]
    if total:
        return apportion(total, shares)
    most = min(size / share for size, share in zip(available, shares, strict=True) if share)
    return [math.floor(most * share) for share in shares]
