"""A model's files, and the embedding matrices that are read directly from its safetensors.

This needs no torch, never unpickles anything, and reads no other tensor.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from rayprep.errors import RayprepError, require

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
# A model needs these beside its weights: its configuration, tokenizer, templates, code and licence.
COMPANIONS = "*.json *.txt *.model *.model.v? *.spm *.tiktoken *.jinja *.py *.md LICENSE* NOTICE*".split()  # noqa: SIM905
TEMPLATES = "additional_chat_templates"

# These are the names that architectures give the two matrices. If a model has several, the first listed wins.
MODULES = {
    "input": "shared embed_tokens wte embed_in word_embeddings tok_embeddings embeddings embedding embed",
    "output": "lm_head embed_out lm_head.decoder predictions.decoder output_layer output",
}
NOT_FOR_TOKENS = re.compile(r"\.\d+\.|vision|visual|audio")
DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
MAX_HEADER_BYTES = 100_000_000  # The safetensors format sets this limit.
BUFFER_VALUES = 1 << 20


class ModelFiles:
    """The files are in a local folder or on the hub, from which each is downloaded when it is needed.

    `name` is a hub name, a folder or a file. `entry` is the file of all the weights, or their index.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_local = os.path.exists(name)
        self._commit: str | None = None
        if os.path.isfile(name):
            self.entry = Path(name)
        elif self.is_local:
            self.entry = Path(name, SINGLE if Path(name, SINGLE).exists() else INDEX)
            require(
                self.entry.exists(),
                f"{name} has neither {SINGLE} nor {INDEX}; save the model as safetensors, or name its file",
            )
        else:
            self.entry = self.find(SINGLE) or self.fetch(INDEX)
            # A branch can move between two downloads. The cache names a folder after its commit.
            self._commit = self.entry.parent.name

    def fetch(self, file: str) -> Path:
        if self.is_local:
            return self.entry.parent / file
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file, revision=self._commit))
        except Exception as error:  # The hub's client raises many kinds of error.
            raise self._unavailable(error) from error

    def find(self, file: str) -> Path | None:
        """Fetch a file that the model may not have."""
        from huggingface_hub.errors import EntryNotFoundError

        try:
            path = self.fetch(file)
        except RayprepError as error:
            if not isinstance(error.__cause__, EntryNotFoundError):
                raise
            return None
        return path if path.is_file() else None

    def companions(self) -> list[str]:
        """Fetch the files that go with the weights, and return their names."""
        folder = self.entry.parent
        if not self.is_local:
            self._download_companions()
        elif os.path.isfile(self.name) and not self.find("config.json"):
            return []  # The file's neighbours may have nothing to do with it.
        names = [path.name for path in folder.iterdir() if path.is_file()]
        names = [name for name in names if any(fnmatch(name, pattern) for pattern in COMPANIONS)]
        names += [f"{TEMPLATES}/{path.name}" for path in folder.glob(f"{TEMPLATES}/*.jinja")]
        return [name for name in names if not name.endswith(".index.json")]

    def _download_companions(self) -> None:
        from huggingface_hub import is_offline_mode, snapshot_download

        if is_offline_mode():
            return  # The copy gets what the cache has, which is all that transformers would load.
        try:
            snapshot_download(self.name, revision=self._commit, allow_patterns=COMPANIONS)
        except Exception as error:
            raise self._unavailable(error) from error

    def _unavailable(self, error: Exception) -> RayprepError:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        return RayprepError(
            f'cannot get the files of "{self.name}": {cause}\n'
            "Give a hub name, a folder or a file, with weights in safetensors. "
            "A gated model needs `hf auth login`."
        )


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
