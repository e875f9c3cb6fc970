"""What the proxy saw of ranged reads."""

import re


def fetched_ranges(store, suffix):
    """Return the bytes that were asked for from the files with this suffix, a range for each request."""
    asked = [
        re.findall(r"\d+", h["range"]) for h in store.proxy.headers if suffix in h["path"] and "range" in h
    ]
    return [range(int(first), int(last) + 1) for first, last in asked]


def fetched_bytes(store, suffix):
    return sum(map(len, fetched_ranges(store, suffix)))
