"""A seeded shuffle that is computed, not stored. Saved loader states depend on every bit of it."""

from math import isqrt

from xxhash import xxh64_intdigest

ROUNDS = 6
MIN_SIDE = 8  # a smaller square mixes poorly


class Permutation:
    """`Permutation(n, key)[i]` is each of 0 to n - 1 exactly once, in the same short time for any n and i.

    It is a Feistel network on the smallest square that holds n, with xxHash as its round function.
    """

    def __init__(self, size: int, key: str) -> None:
        self._size = size
        self._side = max(isqrt(max(size - 1, 0)) + 1, MIN_SIDE)
        self._keys = [f"{key} {number}".encode() for number in range(ROUNDS)]

    def __getitem__(self, index: int) -> int:
        if not 0 <= index < self._size:
            raise IndexError(index)
        side = self._side
        while True:  # a cycle that leaves the range comes back to it
            left, right = divmod(index, side)
            for key in self._keys:
                left, right = right, (left + xxh64_intdigest(key, right)) % side
            index = left * side + right
            if index < self._size:
                return index
