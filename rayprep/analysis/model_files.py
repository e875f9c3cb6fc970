"""A model's files are in a local folder or on the hub, from which each is downloaded when it is needed."""

import os
from fnmatch import fnmatch
from pathlib import Path

from rayprep.errors import RayprepError, require

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
# A model needs these beside its weights: its configuration, tokenizer, templates, code and licence.
COMPANIONS = "*.json *.txt *.model *.model.v? *.spm *.tiktoken *.jinja *.py *.md LICENSE* NOTICE*".split()  # noqa: SIM905
TEMPLATES = "additional_chat_templates"


class ModelFiles:
    """`name` is a hub name, a folder or a file. `entry` is the file of all the weights, or their index."""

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
