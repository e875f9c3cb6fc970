"""Warn of the fields that are usually part of a prompt, where a run leaves them out."""

from rayprep.options import SYSTEM_FIELD
from rayprep.sources.shard import Chunk

_BUILD = '`text_template="{{ instruction }}\\n\\n{{ %s }}"`'
REMEDIES = {
    SYSTEM_FIELD: f'To use it as a chat\'s system prompt, pass `system_field="{SYSTEM_FIELD}"`.',
    "input": f"To keep it, pass {_BUILD % 'input'} in place of `prompt_field`.",
    "context": f"To keep it, pass {_BUILD % 'context'} in place of `prompt_field`.",
    "history": "To keep it, store the prompt as a list of messages.",
}
# Alpaca's, Dolly's and LLaMA-Factory's records have these beside an `instruction`.
BESIDE_INSTRUCTION = ("input", "context", "history")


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
