"""Warn of the fields that are usually part of a prompt, where a run leaves them out."""

from rayprep.options import SYSTEM_FIELD
from rayprep.sources.shard import Chunk
from rayprep.sources.suggestions import prompt_template

# Alpaca's, Dolly's and LLaMA-Factory's prompts are made of these.
INSTRUCTION_FIELDS = ("instruction", "input", "context", "history")

_BUILD = f'To keep it, build the prompt with `text_template="{prompt_template("instruction", "FIELD")}"`.'
REMEDIES = {
    SYSTEM_FIELD: f'To use it, pass `system_field="{SYSTEM_FIELD}"`, and for a pair of texts `as_chat=True`.',
    "instruction": _BUILD.replace("FIELD", "input"),
    "input": _BUILD.replace("FIELD", "input"),
    "context": _BUILD.replace("FIELD", "context"),
    "history": "To keep it, store the prompt as a list of messages.",
}


def unused_warning(field: str) -> str:
    return f'A record has the field "{field}", which is left out of its prompt. {REMEDIES[field]}'


def unused_warnings(chunk: Chunk, fields: tuple[str, ...]) -> dict[str, list[int]]:
    found = {
        unused_warning(name): [position for position, value in enumerate(chunk.values(name)) if _says(value)]
        for name in fields
    }
    return {warning: positions for warning, positions in found.items() if positions}


def _says(value: object) -> bool:
    return isinstance(value, str | list) and value not in ("", "[]", [])
