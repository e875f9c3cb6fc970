"""Warn of the fields that usually change what a model learns, where a run leaves them out."""

from rayprep.options import SYSTEM_FIELD, TOOLS_FIELD
from rayprep.records.id_masks import USUAL_FIELDS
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


# These fields are found by their names only at the top of a record. Elsewhere, an option must name them.
OPTION_OF = {TOOLS_FIELD: "tools_field", SYSTEM_FIELD: "system_field"} | dict.fromkeys(
    USUAL_FIELDS, "mask_field"
)


def beside(field: str | None, *names: str) -> tuple[str, ...]:
    """Return the paths of these names beside a nested field, such as "row.labels" for "row.input_ids"."""
    parent, dot, _ = (field or "").rpartition(".")
    return tuple(f"{parent}.{name}" for name in names if dot)


def unused_warning(field: str) -> str:
    if field not in REMEDIES:
        option = OPTION_OF[field.rpartition(".")[2]]
        return f'A record has the field "{field}", which is not read. To use it, pass `{option}="{field}"`.'
    return f'A record has the field "{field}", which is left out of its prompt. {REMEDIES[field]}'


def unused_warnings(chunk: Chunk, fields: tuple[str, ...]) -> dict[str, list[int]]:
    found = {
        unused_warning(name): [position for position, value in enumerate(chunk.values(name)) if _says(value)]
        for name in fields
    }
    return {warning: positions for warning, positions in found.items() if positions}


def _says(value: object) -> bool:
    return isinstance(value, str | list) and value not in ("", "[]", [])
