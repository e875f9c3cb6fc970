"""A chat template, together with what has been learned about it."""

from dataclasses import dataclass
from typing import Any

from rayprep.chat.loss_mask import ReplyFinder
from rayprep.chat.messages import Message, as_parts, as_text
from rayprep.chat.template import Template
from rayprep.tokenizer.spans import Span


@dataclass(frozen=True)
class ChatFormat:
    template: Template
    takes_text: bool = True
    takes_parts: bool = True
    reply_finder: ReplyFinder | None = None
    """This is None if the template marks its replies with `{% generation %}` blocks."""

    def render(self, messages: list[Message], tools: Any) -> tuple[str, list[Span]]:
        """Return the text and its supervised spans, or raise `BadConversation` or `MaskError`."""
        rendering = self.template.render(self.adapt(messages), tools)
        if self.reply_finder is None:
            return rendering.text, [(turn.start, turn.end) for turn in rendering.turns]
        return rendering.text, self.reply_finder.spans(rendering, messages)

    def adapt(self, messages: list[Message]) -> list[Message]:
        """Put each message's content in a form that the template takes."""
        if not self.takes_parts:
            messages = list(map(as_text, messages))
        if not self.takes_text:
            messages = list(map(as_parts, messages))
        return messages
