"""The last step of writing a corpus: the counts, the tokenizer, and then the manifest."""

import io
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rayprep.corpus.folder import OutputFolder
from rayprep.corpus.manifest import COUNTS, DRAWS_VERSION, MANIFEST, TOKENIZER, Manifest, ShardEntry, Step
from rayprep.corpus.versioned import DamagedMetadataError, read_metadata, to_json
from rayprep.documents import Kind, Tally, TokenizerInfo


def npy_bytes(per_id: NDArray[np.int64]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, per_id)
    return buffer.getvalue()


def finish_corpus(
    folder: OutputFolder,
    shards: Iterable[ShardEntry],
    per_id: NDArray[np.int64],
    *,
    kind: Kind,
    settings: dict[str, Any],
    tokenizer: TokenizerInfo,
    tokenizer_files: dict[str, bytes],
    warnings: list[str],
    other_files: dict[str, bytes] | None = None,
    steps: list[Step] | None = None,
) -> None:
    entries = sorted(shards, key=lambda shard: shard.name.encode())
    contents = {f"{TOKENIZER}/{name}": data for name, data in sorted(tokenizer_files.items())}
    contents |= other_files or {}
    contents[COUNTS] = npy_bytes(per_id)
    checksums = folder.root.each(lambda name: folder.publish(name, contents[name]), contents)
    manifest = Manifest(
        kind=kind,
        dtype=tokenizer.dtype.name,
        tokenizer=tokenizer,
        settings=settings,
        total=sum((shard.tally for shard in entries), Tally()),
        files=dict(zip(contents, checksums, strict=True)),
        shards=entries,
        warnings=warnings or msgspec.UNSET,
        steps=steps or msgspec.UNSET,
        draws=DRAWS_VERSION,
    )
    # The same documents keep their draws, so that their split stays and saved loader states continue.
    with suppress(DamagedMetadataError):
        before = read_metadata(folder.root / MANIFEST, Manifest) if folder.is_staging else None
        if before and before.digest == manifest.digest:
            manifest = msgspec.structs.replace(manifest, draws=before.draws)
    folder.publish_last(MANIFEST, to_json(manifest))
