"""A chat template, together with what has been learned about it."""

import os
from dataclasses import dataclass
from typing import Any

from rayprep.chat.forms import Forms
from rayprep.chat.loss_mask import ReplyFinder
from rayprep.chat.messages import BadConversation, Conversation, Message
from rayprep.chat.template import Template
from rayprep.chat.turns import Rendering
from rayprep.tokenizer.spans import Span


@dataclass(frozen=True)
class ChatFormat:
    template: Template
    forms: Forms
    reply_finder: ReplyFinder | None = None
    """This is None if the template marks its replies with `{% generation %}` blocks."""

    def render(
        self, messages: list[Message], tools: Any, *, is_plain: bool = False
    ) -> tuple[str, list[Span]]:
        """Return the text and the spans of all replies, or raise `BadConversation` or `MaskError`."""
        adapted = messages if is_plain and self.forms.takes_text else self.forms.adapt(messages)
        rendering = self.template.render(adapted, self.forms.adapt_tools(tools))
        return rendering.text, self.spans(rendering, messages)

    def spans(self, rendering: Rendering, messages: list[Message]) -> list[Span]:
        if self.reply_finder is None:
            return [(turn.start, turn.end) for turn in rendering.turns]
        return self.reply_finder.spans(rendering, messages)

    def as_completion(self, conversation: Conversation, text: str, spans: list[Span]) -> list[Span]:
        """Supervise all that follows the prompt, as TRL does, if every message there is supervised."""
        messages, tools, unsupervised, start, _ = conversation
        if not start or not spans or max(unsupervised, default=0) >= start:
            return spans
        if any(message["role"] != "assistant" for message in messages[start:]):
            return spans
        try:
            history = self.forms.adapt(messages[:start])
            prompt = self.template.render(
                history, self.forms.adapt_tools(tools), add_generation_prompt=True
            ).text
        except BadConversation:
            prompt = None
        if prompt and text.startswith(prompt):
            return [(len(prompt), len(text))]
        # The prompt is written differently when it stands alone. Even so, none of it may be supervised.
        shared = os.path.commonprefix([prompt or "", text])  # noqa: RUF071
        return [(max(len(shared), spans[0][0]), len(text))]
