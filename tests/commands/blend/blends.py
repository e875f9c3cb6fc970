"""Small blends, and a plain statement of what each must hold."""

from collections import Counter
from fractions import Fraction

import rayprep
from tests.commands.clean.cleaning import QUIET
from tests.tiny import documents


def blend(corpora, output, **options):
    return rayprep.blend(corpora, output, **QUIET | options)


def numbered(count, rng, first=0, longest=20):
    """Return documents of random lengths, of which each starts with its own number."""
    return [[first + n, *rng.choices(range(1000), k=rng.randrange(longest))] for n in range(count)]


def check_contents(blended, sources, *, weights=None, tokens=None, excluded=()):
    """`sources` has a list of documents for each source. No two of them with tokens are equal."""
    copies = Counter(map(tuple, documents(blended)))
    available = [[tuple(ids) for ids in source if ids and ids not in excluded] for source in sources]
    assert copies.keys() <= {ids for source in available for ids in source}

    sizes = [sum(map(len, source)) for source in available]
    shares = [Fraction(weight) / sum(weights or sizes) for weight in weights or sizes]
    total = tokens or min(size / share for size, share in zip(sizes, shares, strict=True) if share)
    for source, size, share, told in zip(available, sizes, shares, blended.summary["sources"], strict=True):
        counts = [copies[ids] for ids in source] or [0]
        taken = sum(copies[ids] * len(ids) for ids in source)
        assert -1 < taken - total * share < max(map(len, source), default=1)
        assert max(counts) - min(counts) <= 1
        assert max(counts) <= 1 or tokens
        assert (told["num_tokens"], told["num_documents"]) == (taken, sum(counts))
        assert told["epochs"] == taken / max(size, 1)
    for source, told in zip(sources, blended.summary["sources"], strict=True):
        reasons = (
            "empty" if not ids else "excluded" if ids in excluded else "not_drawn"
            for ids in source
            if not copies[tuple(ids)]
        )
        assert told["dropped"] == Counter(reasons)
