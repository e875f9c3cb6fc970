"""Encoding with the chosen engine, while the reference audits it and takes the texts that it refuses."""

from dataclasses import dataclass

import numpy as np
import xxhash

from rayprep.documents import Documents, concatenate
from rayprep.tokenizer.engine_choice import choose_engine
from rayprep.tokenizer.engines import reference_engine
from rayprep.tokenizer.spec import TokenizerSpec

# The reference is some 80 times slower, so this stride costs about 4% of the encoding time.
AUDIT_STRIDE = 2000
AUDIT_MAX_BYTES = 64_000
AUDIT_OPENING_BYTES = 32_000  # so that a small job is audited too


class DocumentError(Exception):
    """The text at this position must stop the run, whatever `on_error` says."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(position, cause)
        self.position = position
        self.cause = cause


@dataclass
class EngineUse:
    """What an encoder did, for the summary."""

    name: str
    slow_reason: str | None = None
    num_audited: int = 0
    num_fallbacks: int = 0


class AuditedEngine:
    def __init__(self, spec: TokenizerSpec) -> None:
        self.spec = spec
        self.reference = reference_engine(spec)
        self._engine, self._slow_reason = choose_engine(spec, self.reference)
        self._opening_bytes = AUDIT_OPENING_BYTES
        self._until_audit = 0
        self.use = EngineUse(self._engine.name, self._slow_reason)

    def seek(self, shard: str, document: int) -> None:
        """Say where the next texts are. The name shifts the audit, so that tiny shards get their share."""
        self._until_audit = (xxhash.xxh3_64_intdigest(shard.encode()) - document) % AUDIT_STRIDE

    def take_use(self) -> EngineUse:
        use, self.use = self.use, EngineUse(self._engine.name, self._slow_reason)
        return use

    def encode(self, texts: list[str]) -> Documents:
        """Each text's own ids, with nothing around them."""
        documents = self._encode_or_halve(texts, 0)
        if self._engine is not self.reference:
            self._audit(texts, documents)
        return documents

    def _encode_or_halve(self, texts: list[str], position: int) -> Documents:
        """Only the one text that the engine cannot take goes to the reference."""
        try:
            return self._engine.encode(texts)
        except Exception:  # tokenizers raises a bare Exception
            if len(texts) == 1:
                self.use.num_fallbacks += 1
                return self._reference_ids(texts[0], position)
        half = len(texts) // 2
        return concatenate(
            [
                self._encode_or_halve(texts[:half], position),
                self._encode_or_halve(texts[half:], position + half),
            ]
        )

    def _reference_ids(self, text: str, position: int) -> Documents:
        try:
            return self.reference.encode([text])
        except Exception as error:
            raise DocumentError(position, f"the tokenizer cannot encode this text: {error}") from error

    def _audit(self, texts: list[str], documents: Documents) -> None:
        sample = list(range(self._until_audit, len(texts), AUDIT_STRIDE))
        for position, text in enumerate(texts):
            if self._opening_bytes <= 0:
                break
            if len(text) <= AUDIT_MAX_BYTES:
                self._opening_bytes -= len(text)
                sample.append(position)
        offsets = documents.offsets
        for position in sorted(set(sample)):
            text = texts[position]
            if not text or len(text) > AUDIT_MAX_BYTES or len(text.encode()) > AUDIT_MAX_BYTES:
                continue
            self.use.num_audited += 1
            ids = documents.ids[offsets[position] : offsets[position + 1]]
            if not np.array_equal(ids, self._reference_ids(text, position).ids):
                raise DocumentError(
                    position,
                    f"{self._engine.name} and the reference tokenizer give different ids for this document; "
                    'run again with `engine="reference"` and `overwrite=True`',
                )
