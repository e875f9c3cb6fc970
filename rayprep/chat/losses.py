"""Decide what it means for a record that the template leaves out one of its parts."""

from rayprep.chat.completeness import ALL_TOOLS, Layout
from rayprep.chat.messages import SYSTEM_ROLES, BadConversation
from rayprep.chat.shapes import ANY_RESULT_ROLES, TOOL_KEYS, Shape, Word
from rayprep.chat.trial import MaskPlan, Trial


class Incomplete(BadConversation):
    """The rendered text lacks a part of the record."""

    def __init__(self, word: Word, shape: Shape, variable: str = "") -> None:
        self.word, self.shape = word, shape
        what, name = _describe(word, shape)
        remedy = (
            f"pass `template_kwargs='{variable}'`" if variable else "give a `chat_template` that writes it"
        )
        way_on = f'pass `ignore="{name}"` if that is meant' if name else "change the record"
        super().__init__(f"the chat template leaves out or changes {what}; {remedy}, or {way_on}")


class Study:
    """What the sample of one shape shows, and which of its parts may be lost."""

    def __init__(self, trial: Trial, ignored: frozenset[str]) -> None:
        self.trial, self.layout, shape = trial, Layout(trial), trial.shape
        self._trusts_blocks = "blocks" in ignored
        # Templates drop the reasoning of the history on purpose.
        self.excused = {
            word
            for word in [*trial.words, ALL_TOOLS]
            if (word.part == "reasoning" and word.position in shape.unsupervised)
            or (ignored and _describe(word, shape)[1] in ignored)
        }
        # Loss on a reply of which nothing is written would teach the model to say nothing.
        emptied = {word.position for word in self.layout.absent if word in self.excused}
        emptied -= {found.word.position for found in trial.found}
        self._unsupervised = shape.unsupervised | emptied.intersection(trial.replies)

    def unsupervised(self, missing: list[Word]) -> frozenset[int]:
        """An earlier reply that lost its reasoning gets no loss. For any other loss, raise `Incomplete`."""
        if not missing:
            return self._unsupervised
        if lost := [w for w in missing if w.part != "reasoning" or w.position not in self.trial.replies[:-1]]:
            raise Incomplete(min(lost, key=lambda word: (word == ALL_TOOLS, word)), self.trial.shape)
        return self._unsupervised.union(word.position for word in missing)

    def plan(self, unsupervised: frozenset[int]) -> MaskPlan:
        return self.trial.plan(unsupervised, trusts_blocks=self._trusts_blocks)


def _describe(word: Word, shape: Shape) -> tuple[str, str | None]:
    """Return what a part is called, and the name by which `ignore` lets a record lose it."""
    if word == ALL_TOOLS:
        return "the tools", "tools"
    message, number = shape.messages[word.position], word.position + 1
    if word.part == "reasoning":
        return f"the reasoning in message {number}", "reasoning"
    if word.part == "call":
        return f"tool call {word.number + 1} in message {number}", "tools"
    if word.is_result or message.role in ANY_RESULT_ROLES:
        return f"the tool's result in message {number}", "tools"
    if word.part == "key":
        return f'the "{TOOL_KEYS[word.number]}" of message {number}', "tools"
    if word.part == "part":
        return f"a part that is not text in message {number}", "parts"
    if message.role in SYSTEM_ROLES:
        return f"the system prompt in message {number}", "system"
    if message.num_calls:
        return f"the text beside the tool call in message {number}", "call_text"
    return f"the text of message {number}, whose role is {message.role[:40]!r}", None
