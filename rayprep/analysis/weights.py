"""A model's embedding matrices are read directly from its safetensors files.

This needs no torch, never unpickles anything, and reads no other tensor.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from rayprep.analysis.model_files import ModelFiles
from rayprep.errors import RayprepError, require

# These are the names that architectures give the two matrices. If a model has several, the first listed wins.
MODULES = {
    "input": "shared embed_tokens wte embed_in word_embeddings tok_embeddings embeddings embedding embed",
    "output": "lm_head embed_out lm_head.decoder predictions.decoder output_layer output",
}
NOT_FOR_TOKENS = re.compile(r"\.\d+\.|vision|visual|audio")
DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
MAX_HEADER_BYTES = 100_000_000  # The safetensors format sets this limit.
BUFFER_VALUES = 1 << 20


class _Tensor(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


@dataclass(frozen=True)
class Matrix:
    path: Path
    start: int
    dtype: str
    num_rows: int
    width: int

    def buffers(self) -> Iterator[NDArray[np.float32]]:
        """Yield the rows as float32, a few megabytes at a time."""
        step = max(1, BUFFER_VALUES // self.width)
        for first in range(0, self.num_rows, step):
            yield self.rows(first, min(step, self.num_rows - first))

    def rows(self, first: int, count: int) -> NDArray[np.float32]:
        values = np.fromfile(self.path, DTYPES[self.dtype], count * self.width, offset=self.offset(first))
        if self.dtype == "BF16":  # A bfloat16 is the upper half of a float32.
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(-1, self.width)

    def offset(self, row: int) -> int:
        return self.start + row * self.width * np.dtype(DTYPES[self.dtype]).itemsize

    def encode(self, row: NDArray[np.float64]) -> bytes:
        """Return finite values as the file stores them, rounded to the nearest."""
        if self.dtype == "BF16":
            return ((row.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype("<u2").tobytes()
        return row.astype(DTYPES[self.dtype]).tobytes()


def embedding_matrices(model: ModelFiles) -> dict[str, Matrix]:
    """Find the "input" matrix, and also the "output" matrix unless the model ties the two."""
    files = tensor_files(model)
    names = {role: found[0] for role, modules in MODULES.items() if (found := _find(files, modules))}
    require(
        "input" in names,
        f'"{model.name}" has no tensor with a usual name for token embeddings, such as '
        "model.embed_tokens.weight; name a whole language model, not an adapter or one file of several",
    )
    return {role: _matrix(model.fetch(files[name]), name) for role, name in names.items()}


def twins(model: ModelFiles, matrix: Matrix) -> Iterator[Matrix]:
    """Yield the matrix and each equal one. Some checkpoints store tied embeddings under several names."""
    files = tensor_files(model)
    for name in _find(files, " ".join(MODULES.values())):
        path = model.fetch(files[name])
        tensor = _header(path)[0].get(name)
        if tensor and (tensor.dtype, tensor.shape) == (matrix.dtype, [matrix.num_rows, matrix.width]):
            other = _matrix(path, name)
            pairs = zip(matrix.buffers(), other.buffers(), strict=True)
            if other == matrix or all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
                yield other


def _find(names: Iterable[str], modules: str) -> list[str]:
    candidates = sorted((name for name in names if not NOT_FOR_TOKENS.search(name)), key=len)
    endings = [f".{module}.weight" for module in modules.split()]
    return [name for ending in endings for name in candidates if f".{name}".endswith(ending)]


def tensor_files(model: ModelFiles) -> dict[str, str]:
    """Map each tensor to the name of its file."""
    path = model.entry
    if path.suffix != ".json":
        return dict.fromkeys(_header(path)[0], path.name)
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Index).weight_map
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RayprepError(f"{path} is not an index of safetensors files: {error}") from error


def _header(path: Path) -> tuple[dict[str, _Tensor], int]:
    """Return a file's tensors, and the offset where their data starts."""
    problem = f"{path} is damaged or not a safetensors file; pickled weights (.bin, .pt) are never read"
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        require(size <= MAX_HEADER_BYTES, problem)
        try:
            entries = msgspec.json.decode(file.read(size), type=dict[str, object])
            entries.pop("__metadata__", None)
            return msgspec.convert(entries, dict[str, _Tensor]), 8 + size
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise RayprepError(problem) from error


def _matrix(path: Path, name: str) -> Matrix:
    tensors, data_start = _header(path)
    require(name in tensors, f"{path} lacks {name}, although the index lists it; download the model again")
    tensor = tensors[name]
    require(tensor.dtype in DTYPES, f"{name} is quantized ({tensor.dtype}); name the unquantized model")
    require(len(tensor.shape) == 2 and min(tensor.shape) > 0, f"{name} is not a matrix: {tensor.shape}")
    (num_rows, width), (start, end) = tensor.shape, tensor.data_offsets
    size = num_rows * width * np.dtype(DTYPES[tensor.dtype]).itemsize
    require(
        start >= 0 and end - start == size and data_start + end <= path.stat().st_size,
        f"{path} is damaged or cut short; copy or download it again",
    )
    return Matrix(path, data_start + start, tensor.dtype, num_rows, width)
