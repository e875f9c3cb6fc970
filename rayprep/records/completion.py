"""A prompt and its completion. They are encoded as one text, with the loss on the completion and the EOS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from rayprep.chat.messages import spells_messages
from rayprep.documents import Documents, Kind
from rayprep.records.encoder import EncodedRecords
from rayprep.records.text import frame, texts_of
from rayprep.records.unused import unused_warnings
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine
from rayprep.tokenizer.spans import encode_with_mask


@dataclass(frozen=True)
class CompletionEncoder:
    prompt_field: str
    completion_field: str
    unused: tuple[str, ...] = ()
    """The fields that are worth a warning if a record has them."""

    kind = Kind.COMPLETION

    @property
    def settings(self) -> dict[str, Any]:
        return {"prompt_field": self.prompt_field, "completion_field": self.completion_field}

    def encode(self, chunk: Chunk, engine: Callable[[], AuditedEngine]) -> EncodedRecords:
        bad = dict(chunk.bad)
        prompts, num_prompt_bytes = texts_of(chunk, self.prompt_field, bad)
        completions, num_completion_bytes = texts_of(chunk, self.completion_field, bad)
        for name in self.prompt_field, self.completion_field:
            cause = f'field "{name}" is not text. If it is a list of messages, pass `as_chat=True`'
            bad |= {at: cause for at, value in enumerate(chunk.values(name)) if isinstance(value, list)}
        num_bytes = num_prompt_bytes + num_completion_bytes
        prompts, completions = prompts.copy(), completions.copy()  # They may be the chunk's own columns.
        for position in bad:
            num_bytes -= len((prompts[position] + completions[position]).encode())
            prompts[position] = completions[position] = ""

        texts = [prompt + completion for prompt, completion in zip(prompts, completions, strict=True)]
        spans = [[(len(prompt), len(text))] for prompt, text in zip(prompts, texts, strict=True)]
        bare = encode_with_mask(texts, spans, engine())
        assert bare.mask is not None

        info, has_text = engine().spec.info, np.fromiter(map(bool, texts), bool, len(texts))
        framed = frame(bare, has_text, info)
        # The mask is framed as the ids are, with zeros for the prefix and ones for the suffix.
        weights = msgspec.structs.replace(
            info, prefix=(0,) * len(info.prefix), suffix=(1,) * len(info.suffix)
        )
        mask = frame(Documents(bare.mask, bare.lengths), has_text, weights).ids.astype(np.uint8)
        warnings = unused_warnings(chunk, self.unused) | _doubts(prompts, completions, info.eos_token)
        documents = Documents(framed.ids, framed.lengths, mask)
        return EncodedRecords(documents, bad, num_bytes, warnings=warnings, texts=texts)


def _doubts(prompts: list[str], completions: list[str], eos: str | None) -> dict[str, list[int]]:
    """Find the records that are encoded as they are, but were probably meant otherwise."""
    in_json = (
        "A prompt looks like a list of messages, but was taken as text. For a chat, pass `as_chat=True`."
    )
    ended = f"A completion ends in {eos}, so its document has two. Remove it, or pass `no_eos=True`."
    found = {
        in_json: [position for position, text in enumerate(prompts) if spells_messages(text)],
        ended: [position for position, text in enumerate(completions) if eos and text.rstrip().endswith(eos)],
    }
    return {message: positions for message, positions in found.items() if positions}
