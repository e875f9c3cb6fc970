"""A finished corpus, read in place."""

import functools
import io
import operator
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus import index
from rayprep.corpus.cache import Cache, default_cache_dir
from rayprep.corpus.counts import TokenCounts
from rayprep.corpus.files import ShardFiles
from rayprep.corpus.folder import DONE, JOB
from rayprep.corpus.manifest import BIN, COUNTS, IDX, MANIFEST, MASK, TOKENIZER, Manifest, ShardEntry
from rayprep.corpus.versioned import DamagedRecordError, read_record
from rayprep.documents import Ids, offsets_of
from rayprep.errors import RayprepError, require
from rayprep.options import PathLike
from rayprep.storage import DamagedFileError, Location, digest, storage_errors


class Corpus:
    """A sequence of documents: `corpus[i]` is the ids of record i, counting through the shards in order."""

    def __init__(self, root: Location, manifest: Manifest, cache: Cache) -> None:
        self.path = root.uri
        self.shards = manifest.shards
        self.num_tokens = manifest.total.num_tokens
        self.summary: dict[str, Any] = {}
        """From `tokenize`: the facts about the run that `--json` prints."""
        self._root = root
        self._manifest = manifest
        self._files = ShardFiles(root, manifest.tokenizer.dtype, cache)
        self._first_documents = offsets_of(np.array([shard.num_documents for shard in self.shards], np.int64))

    def __repr__(self) -> str:
        return f"Corpus({self.path!r}, num_documents={len(self)}, num_tokens={self.num_tokens})"

    def __len__(self) -> int:
        return self._manifest.total.num_documents

    def __getitem__(self, document: int) -> Ids:
        shard, start, length = self._locate(document)
        dtype = self._files.dtype
        return np.frombuffer(
            self._files.read(shard, BIN, start * dtype.itemsize, length * dtype.itemsize), dtype
        )

    def __iter__(self) -> Iterator[Ids]:
        for shard in self.shards:
            ids, start = self._files.ids(shard), 0
            for length in self._files.lengths(shard).tolist():
                yield ids[start : start + length]
                start += length

    def mask(self, document: int) -> NDArray[np.uint8]:
        """1 for each token of the document that the loss applies to: all, unless it is fine-tuning data."""
        shard, start, length = self._locate(document)
        if not self._manifest.has_masks:
            return np.ones(length, np.uint8)
        return np.frombuffer(self._files.read(shard, MASK, start, length), np.uint8)

    @functools.cached_property
    def counts(self) -> TokenCounts:
        per_id = np.load(io.BytesIO(_read_checked(self._root, self._manifest, COUNTS)))
        return TokenCounts(per_id, self._manifest.total, self._load_tokenizer)

    @functools.cached_property
    def _digest(self) -> str:
        """Of the documents alone: a copy of the corpus has the same one."""
        checksums = [[shard.files.get(suffix) for suffix in (BIN, IDX, MASK)] for shard in self.shards]
        return digest([[checksum and checksum.xxh3 for checksum in checksums] for checksums in checksums])

    def _load_tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        with tempfile.TemporaryDirectory() as folder:
            for name in self._manifest.files:
                if name.startswith(f"{TOKENIZER}/"):
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(_read_checked(self._root, self._manifest, name))
            return AutoTokenizer.from_pretrained(Path(folder, TOKENIZER), trust_remote_code=False)

    def _locate(self, document: int) -> tuple[ShardEntry, int, int]:
        """The document's shard, its first token there, and its length."""
        document = operator.index(document)
        if not -len(self) <= document < len(self):
            raise IndexError(f"no document {document} in a corpus of {len(self)}")
        document %= len(self)
        number = int(np.searchsorted(self._first_documents, document, side="right")) - 1
        shard, document = self.shards[number], document - int(self._first_documents[number])
        length = self._files.read(shard, IDX, index.lengths_at(document), 4)
        offset = self._files.read(shard, IDX, index.offsets_at(document, shard.num_documents), 8)
        start = int.from_bytes(offset, "little") // self._files.dtype.itemsize
        return shard, start, int.from_bytes(length, "little")


def load(path: PathLike, *, cache_dir: PathLike | None = None, cache_limit: int | None = None) -> Corpus:
    """Open a finished corpus.

    Training from an object store copies each shard to `cache_dir` on first use, and keeps at most
    `cache_limit` bytes there.
    """
    root = Location.of(path)
    cache = Cache(Location.of(cache_dir or default_cache_dir()), cache_limit)
    require(cache.folder.is_local, "cache_dir must be a local folder")
    with storage_errors():
        try:
            manifest = read_record(root / MANIFEST, Manifest)
        except DamagedRecordError as error:
            raise RayprepError(f"{error}\nTo rebuild it, run the tokenize command again.") from error
        if manifest is None:
            raise RayprepError(f"{root} {_why_no_corpus(root)}")
    return Corpus(root, manifest, cache)


def as_corpus(corpus: Corpus | PathLike) -> Corpus:
    return corpus if isinstance(corpus, Corpus) else load(corpus)


def _why_no_corpus(root: Location) -> str:
    if (root / DONE).stat():
        return "is an export, not a corpus; give the output folder of rayprep tokenize"
    if (root / JOB).stat():
        return "is not a finished corpus; if rayprep tokenize was stopped, run it again to resume"
    return f"is not a corpus: it has no {MANIFEST}; give the output folder of rayprep tokenize"


def _read_checked(root: Location, manifest: Manifest, name: str) -> bytes:
    with storage_errors():
        try:
            return b"".join(manifest.files[name].checked(root / name))
        except (DamagedFileError, FileNotFoundError) as error:
            raise RayprepError(f"{root / name} is damaged or missing; run rayprep verify") from error
