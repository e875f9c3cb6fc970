"""The shuffle is computed from a seed, and never stored. Saved loader states depend on its exact order."""

from math import isqrt

from xxhash import xxh64_intdigest

ROUNDS = 6
MIN_SIDE = 8  # A smaller square would shuffle poorly.


class Permutation:
    """`Permutation(n, key)[i]` is the number at index i in a random order of the numbers 0 to n - 1.

    A look-up takes about the same short time for any n and i. The permutation is a Feistel network on the
    smallest square that holds n numbers, with xxHash as its round function.
    """

    def __init__(self, size: int, key: str) -> None:
        self._size = size
        self._side = max(isqrt(max(size - 1, 0)) + 1, MIN_SIDE)
        self._keys = [f"{key} {number}".encode() for number in range(ROUNDS)]

    def __getitem__(self, index: int) -> int:
        if not 0 <= index < self._size:
            raise IndexError(index)
        side = self._side
        while True:  # A result that is out of range is permuted again. Its cycle must return to the range.
            left, right = divmod(index, side)
            for key in self._keys:
                left, right = right, (left + xxh64_intdigest(key, right)) % side
            index = left * side + right
            if index < self._size:
                return index
