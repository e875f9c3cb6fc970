"""datatrove's tokenized files, which nanotron trains on: the ids, an index and metadata."""

from collections.abc import Sequence

from rayprep.commands.export.writer import (
    Calls,
    EvenWriter,
    OutputShard,
    tokenizer_config,
)
from rayprep.corpus.manifest import KEPT, TOKENIZER
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally
from rayprep.errors import require
from rayprep.exports import Datatrove
from rayprep.storage import Location
from rayprep.terminal import printable, quantity

TOKENS, INDEX, METADATA = ".ds", ".ds.index", ".ds.metadata"


class DatatroveWriter(EvenWriter):
    """The reader drops what is left of each file after its last whole row, so small shards must be merged.

    It also works out wrong positions after an empty document.
    """

    suffixes = (TOKENS, INDEX, METADATA, KEPT)
    trainer = "datatrove"

    def __init__(
        self, export: Datatrove, corpus: StoredCorpus, root: Location, ignore: Sequence[str]
    ) -> None:
        name = export.tokenizer_name
        require(
            name is None or (isinstance(name, str) and name.strip() and name == _one_cell(name)),
            "`tokenizer_name` must be a name or a path on one line, without a |",
        )
        super().__init__(export, corpus, root, ignore)
        own_name, copy = _one_cell(corpus.manifest.tokenizer.name), root / TOKENIZER
        # nanotron loads the name with AutoTokenizer, and a corpus does not record a local tokenizer's path.
        self._needs_copy = _has_local_tokenizer(corpus)
        self._name = name or (_one_cell(copy.uri) if self._needs_copy else own_name)
        self._loads = name or not self._needs_copy or (copy.is_local and self._name == copy.uri)
        self.settings = {"to": "datatrove", "tokenizer": own_name} | self.settings
        if export.shard_tokens == Datatrove.shard_tokens:  # The first release stored none.
            del self.settings["shard_tokens"]
        self.variant = () if self._name == own_name else (self._name,)

    def other_files(self) -> dict[str, bytes]:
        files = self.corpus.tokenizer_files() if self._needs_copy else {}
        return {f"{TOKENIZER}/{name}": data for name, data in files.items()}

    def read_with(self) -> Calls:
        token_size = self.corpus.files.dtype.itemsize
        return {"DatatroveFolderDataset": {"data_folder": self.root.uri, "token_size": token_size}}

    def warnings(self) -> list[str]:
        if self._loads:
            return []
        return [
            f"nanotron cannot load the tokenizer from {self._name}. Copy that folder to the machines that "
            "train, and export again with its path there as `tokenizer_name`."
        ]

    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        tokens, ends, tally = drafts[TOKENS], drafts[INDEX], Tally()
        for documents in self.documents(output.span, drafts):
            tokens.write(documents.ids)  # datatrove reads uint32, which is the same bytes for an id.
            ends.write((tally.num_tokens + documents.offsets[1:]).astype("<u8"))
            tally += Tally.of(documents)
        heading = f"{self._name}|{self.corpus.files.dtype.itemsize}"
        drafts[METADATA].write(f"{heading}\n{tally.num_tokens}\n{quantity(tally.num_tokens, 'T')}".encode())
        return tally


def _has_local_tokenizer(corpus: StoredCorpus) -> bool:
    """A name on the hub has a slash, except for a few old ones, for which the config says so."""
    config = tokenizer_config(corpus)
    return "/" not in corpus.manifest.tokenizer.name and bool(config) and config.get("is_local", True)


def _one_cell(name: str) -> str:
    return printable(name, keep="").replace("|", "_")  # Readers split on lines and on |.
