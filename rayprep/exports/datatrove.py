"""datatrove's tokenized files, which nanotron trains on: the ids, an index and metadata."""

from collections import Counter
from dataclasses import replace

from rayprep.corpus.manifest import KEPT, TOKENIZER
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally
from rayprep.errors import require
from rayprep.exports.export import Export, OutputShard
from rayprep.exports.pretraining import documents_with_tokens, masks_refusal, tokenizer_config
from rayprep.storage import Location, digest
from rayprep.terminal import printable, quantity

TOKENS, INDEX, METADATA = ".ds", ".ds.index", ".ds.metadata"
MAX_NAME_BYTES = 200  # A file's name may have 255, with its suffix.


class DatatroveExport(Export):
    """Empty documents are left out, since datatrove works out wrong positions after one."""

    suffixes = (TOKENS, INDEX, METADATA, KEPT)

    def __init__(self, corpus: StoredCorpus, root: Location, tokenizer_name: str | None = None) -> None:
        require(not corpus.manifest.has_masks, masks_refusal("datatrove's dataset"))
        require(
            tokenizer_name is None
            or (tokenizer_name.strip() and tokenizer_name == _one_cell(tokenizer_name)),
            "`tokenizer_name` must be a name or a path on one line, without a |",
        )
        super().__init__(corpus)
        own_name, copy = _one_cell(corpus.manifest.tokenizer.name), root / TOKENIZER
        # nanotron loads the name with AutoTokenizer, and a corpus does not record a local tokenizer's path.
        self._needs_copy = _has_local_tokenizer(corpus)
        self._name = tokenizer_name or (_one_cell(copy.uri) if self._needs_copy else own_name)
        self._loads = tokenizer_name or not self._needs_copy or (copy.is_local and self._name == copy.uri)
        self.settings = {"to": "datatrove", "tokenizer": own_name}
        self.variant = () if self._name == own_name else (self._name,)

    def other_files(self) -> dict[str, bytes]:
        files = self.corpus.tokenizer_files() if self._needs_copy else {}
        return {f"{TOKENIZER}/{name}": data for name, data in files.items()}

    def warnings(self) -> list[str]:
        if self._loads:
            return []
        return [
            f"nanotron cannot load the tokenizer from {self._name}. Copy that folder to the machines that "
            "train, and export again with its path there as `tokenizer_name`."
        ]

    def output_shards(self) -> list[OutputShard]:
        """Put every file at the top of the folder, since the readers do not look below it."""
        outputs = super().output_shards()
        names = _flat_names([output.name for output in outputs])
        return [replace(output, name=name) for output, name in zip(outputs, names, strict=True)]

    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        tokens, ends, tally = drafts[TOKENS], drafts[INDEX], Tally()
        for documents in documents_with_tokens(self.scanner, output.span, drafts):
            tokens.write(documents.ids)  # datatrove reads uint32, which is the same bytes for an id.
            ends.write((tally.num_tokens + documents.offsets[1:]).astype("<u8"))
            tally += Tally(num_documents=len(documents), num_tokens=len(documents.ids))
        heading = f"{self._name}|{self.corpus.files.dtype.itemsize}"
        drafts[METADATA].write(f"{heading}\n{tally.num_tokens}\n{quantity(tally.num_tokens, 'T')}".encode())
        return tally


def _flat_names(names: list[str]) -> list[str]:
    """Turn "en/a" into "en--a". If that is taken or too long, a digest of the path tells it apart."""
    flat = {name: name.replace("/", "--") for name in names}
    uses = Counter(flat.values())
    return [
        short
        if short == name or (uses[short] == 1 and len(short.encode()) <= MAX_NAME_BYTES)
        else f"{short.encode()[:MAX_NAME_BYTES].decode(errors='ignore')}-{digest(name)}"
        for name, short in flat.items()
    ]


def _has_local_tokenizer(corpus: StoredCorpus) -> bool:
    """A name on the hub has a slash, except for a few old ones, for which the config says so."""
    config = tokenizer_config(corpus)
    return "/" not in corpus.manifest.tokenizer.name and bool(config) and config.get("is_local", True)


def _one_cell(name: str) -> str:
    return printable(name, keep="").replace("|", "_")  # Readers split on lines and on |.
