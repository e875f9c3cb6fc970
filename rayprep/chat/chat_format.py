"""A chat template, together with what has been learned about it."""

import os
from dataclasses import dataclass, field
from typing import Any

from rayprep.chat.forms import Forms
from rayprep.chat.loss_mask import ReplyFinder
from rayprep.chat.messages import BadConversation, Message
from rayprep.chat.stops import Stops
from rayprep.chat.template import Template
from rayprep.chat.turns import Rendering
from rayprep.tokenizer.spans import Span


@dataclass(frozen=True)
class ChatFormat:
    template: Template
    forms: Forms
    reply_finder: ReplyFinder | None = None
    """This is None if the template marks its replies with `{% generation %}` blocks."""
    stops: Stops = field(default_factory=Stops)

    def render(self, messages: list[Message], tools: Any) -> Rendering:
        return self.template.render(self.forms.adapt(messages), self.forms.adapt_tools(tools))

    def spans(self, rendering: Rendering, messages: list[Message]) -> list[Span]:
        """Return the spans of all replies, whose ends are not yet at their stop tokens."""
        if self.reply_finder is None:
            return [(turn.start, turn.end) for turn in rendering.turns]
        return self.reply_finder.spans(rendering, messages)

    def after_prompt(self, prompt: list[Message], tools: Any, text: str, spans: list[Span]) -> list[Span]:
        """Begin a completion's loss where its prompt and the generation prompt end, as TRL does."""
        try:
            opening = self.template.render(prompt, tools, add_generation_prompt=True).text
        except BadConversation:
            return spans
        start, end = spans[0]
        if text.startswith(opening):
            start = len(opening)
        else:  # The prompt is written differently when it stands alone. Still, none of it may be supervised.
            start = max(start, len(os.path.commonprefix([opening, text])))  # noqa: RUF071
        return [(start, end), *spans[1:]] if start < end else spans
