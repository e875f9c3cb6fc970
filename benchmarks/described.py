"""`Described` gives a tokenizer to each contender in the form that it needs."""

import functools
import json
import pickle
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, processors

from rayprep.tokenizer.engine_choice import Engines
from rayprep.tokenizer.loading import load_tokenizer
from rayprep.tokenizer.spec import EncodingOptions, describe


class Described:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self._folder = folder
        self._spec = describe(load_tokenizer(name), EncodingOptions())
        self.prefix, self.suffix = list(self._spec.info.prefix), list(self._spec.info.suffix)
        self.is_sentencepiece = bool(json.loads(self._spec.pipeline)["model"].get("byte_fallback"))
        folder.mkdir()

    @functools.cached_property
    def bare_file(self) -> Path:
        """A tokenizer.json that puts no tokens around a text."""
        path = self._folder / "bare.json"
        path.write_text(self._spec.pipeline, encoding="utf-8")
        return path

    @functools.cached_property
    def framing_file(self) -> Path:
        """A tokenizer.json that puts the same tokens around a text as rayprep does."""
        before, after = ([f"id{id_}" for id_ in ids] for ids in (self.prefix, self.suffix))
        tokenizer, path = Tokenizer.from_str(self._spec.pipeline), self._folder / "framing.json"
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[*before, "$A", *after],
            special_tokens=[(f"id{id_}", id_) for id_ in {*self.prefix, *self.suffix}],
        )
        tokenizer.save(str(path))
        return path

    @functools.cached_property
    def engines_file(self) -> Path:
        """Pickled `Engines` with their verdict, so that a new process builds the engine without probes."""
        path = self._folder / "engines.pickle"
        path.write_bytes(pickle.dumps(Engines(self._spec, Engines(self._spec).verdict)))
        return path

    def reference_ids(self, texts: list[str]) -> list[np.ndarray]:
        encodings = Tokenizer.from_file(str(self.framing_file)).encode_batch_fast(texts)
        return [np.array(encoding.ids) for encoding in encodings]
