"""`fix` writes a copy of a model in which untrained rows start again from the mean of the trained ones.

The files are copied and the rows overwritten in place, so no other byte changes. A record beside the weights
holds a digest of each new row. A row counts as reset for as long as it has that digest.
"""

import os
import shutil
import uuid
from pathlib import Path

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from rayprep.commands.untrained.embeddings import Findings
from rayprep.commands.untrained.weights import (
    INDEX,
    Matrix,
    ModelFiles,
    embedding_matrices,
    tensor_files,
    twins,
)
from rayprep.errors import RayprepError, require, warn
from rayprep.options import PathLike
from rayprep.terminal import some

RECORD = "rayprep_reset.json"
# The noise's length is this share of a trained row's distance from the mean. So two new rows are no copies
# of each other, and yet each is found as "near the mean" if the record is lost.
NOISE = 0.05


def free_folder(fix: PathLike) -> Path:
    """Return where the copy goes. This is checked first, since a model can take long to download."""
    name = os.path.expanduser(fix)
    require(name and "://" not in name, f"`fix` must be a local folder, not {name!r}")
    target = Path(name).resolve()
    is_free = not target.exists() or (target.is_dir() and not any(target.iterdir()))
    require(is_free, f"{name} exists, and nothing is ever overwritten; give `fix` a new or empty folder")
    return target


def reset_rows(model: ModelFiles, matrix: Matrix) -> set[int]:
    """Return the ids whose rows are still as `fix` left them."""
    return _unchanged(_record(model), matrix)


def write_reset_copy(
    model: ModelFiles, findings: dict[Matrix, Findings], used: list[int], target: Path
) -> ModelFiles:
    """Copy the model to `target`, which appears whole or not at all, and reset the faulty rows in use."""
    for matrix, found in findings.items():
        missing = [str(id_) for id_ in used if id_ >= matrix.num_rows]
        require(
            not missing,
            f"`fix` never changes a model's size, and this one has no row for these ids: {some(missing)}. "
            "Call model.resize_token_embeddings(len(tokenizer)), save both, and check that model.",
        )
        require(
            len(found.faults) < matrix.num_rows, "no row looks trained, so `fix` has no mean to start from"
        )
    sources = _files_to_copy(model)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        for name, source in sources.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, draft / name)
        copy = ModelFiles(str(draft / model.entry.name))
        _reset(copy, {role: findings[matrix] for role, matrix in embedding_matrices(model).items()}, used)
        for name in [*sources, RECORD]:
            with (draft / name).open("r+b") as file:
                os.fsync(file.fileno())  # Otherwise a power cut could leave the name without the bytes.
        draft.rename(target)  # This fails if anything has been put there meanwhile.
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    # Once its copies are reset, such a row looks trained, so this may be the last that is heard of it.
    if kept := sorted({id_ for found in findings.values() for id_ in found.originals}.intersection(used)):
        warn(
            "These ids were not reset, since each may be the trained original of its copies: "
            f"{some([str(id_) for id_ in kept])}."
        )
    return ModelFiles(str(target / model.entry.name))


def _files_to_copy(model: ModelFiles) -> dict[str, Path]:
    """Weights in other formats are left out, since they would still hold the old rows."""
    weights = sorted(set(tensor_files(model).values()))
    require(
        all(Path(name).name == name for name in weights),
        f"{model.entry} lists files outside its own folder, which `fix` does not copy",
    )
    if model.is_local and model.entry.name != INDEX and (index := model.find(INDEX)):
        shards = set(tensor_files(ModelFiles(str(index))).values())
        require(
            model.entry.name not in shards or len(shards) == 1,
            f"{model.entry} is one file of several; for `fix`, give the whole folder as `model`",
        )
    files = {name: model.entry.parent / name for name in model.companions()}
    files |= {name: model.fetch(name) for name in weights}
    require(
        all(files[name].parent == model.entry.parent for name in weights),
        f'"{model.name}" changed on the hub while it was downloaded; try again',
    )
    return files | {model.entry.name: model.entry}


def _reset(copy: ModelFiles, findings: dict[str, Findings], used: list[int]) -> None:
    record = _record(copy)
    for role, matrix in embedding_matrices(copy).items():
        found = findings[role]
        # This skips the rows of an earlier fix, and those that a tied matrix has just been given.
        done = _unchanged(record, matrix)
        if not (ids := sorted((found.faults.keys() & used) - found.originals - done)):
            continue
        mean, distance = _mean_and_distance(matrix, list(found.faults))
        for twin in list(twins(copy, matrix)):
            with twin.path.open("r+b") as file:
                for id_ in ids:
                    noise = np.random.default_rng(id_).standard_normal(twin.width)
                    file.seek(twin.offset(id_))
                    file.write(twin.encode(mean + noise * (NOISE * distance / np.linalg.norm(noise))))
        for id_ in ids:
            record.setdefault(id_, []).append(_digest(matrix, id_))
    copy.fetch(RECORD).write_bytes(msgspec.json.encode(record))


def _mean_and_distance(matrix: Matrix, untrained: list[int]) -> tuple[NDArray[np.float64], float]:
    """Return the mean of the other rows, and their root mean square distance from it."""
    is_trained = np.ones(matrix.num_rows, bool)
    is_trained[untrained] = False
    total, squares, first = np.zeros(matrix.width), 0.0, 0
    for rows in matrix.buffers():
        trained = rows[is_trained[first : first + len(rows)]].astype(np.float64)
        total += trained.sum(axis=0)
        squares += float(np.square(trained).sum())
        first += len(rows)
    mean = total / is_trained.sum()
    return mean, float(max(squares / is_trained.sum() - mean @ mean, 0) ** 0.5)


def _unchanged(record: dict[int, list[str]], matrix: Matrix) -> set[int]:
    return {id_ for id_ in record if 0 <= id_ < matrix.num_rows and _digest(matrix, id_) in record[id_]}


def _digest(matrix: Matrix, id_: int) -> str:
    return xxhash.xxh3_64_hexdigest(matrix.rows(id_, 1).tobytes())


def _record(model: ModelFiles) -> dict[int, list[str]]:
    if not (path := model.find(RECORD)):
        return {}
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[int, list[str]])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RayprepError(f"{path} is damaged; delete it, and use `fix` again") from error
