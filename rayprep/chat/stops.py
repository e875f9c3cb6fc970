"""Find the token at which the model stops after a reply. The reply's loss ends there."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from rayprep.chat.forms import is_text_part
from rayprep.chat.messages import RESULT_ROLES, DroppedConversation, Message
from rayprep.tokenizer.spec import ChatFacts

# These tokens close only a part of a reply, and more may follow.
_WITHIN_A_REPLY = re.compile(r"calls?.end|tool.call|/.*call|think|^\s*$")
_END_OF_TEXT = re.compile("end.?of.?text|^<eos>$")  # Chat models stop at their base model's EOS too.
_OPEN_LIST_OF_CALLS = re.compile(r"call.end\W*$")


class Stop(NamedTuple):
    token: str
    end: int
    is_added: bool = False
    """Whether the template leaves the token out. It is then added at `end`."""


@dataclass(frozen=True)
class Stops:
    markers: tuple[str, ...] = ()
    """The tokens that could end a reply, longest first."""
    known: tuple[str, ...] = ()
    """The EOS and its like, and the tokens that end the template's plain replies."""
    after_questions: tuple[str, ...] = ()
    """Those of them that also end the user's messages."""
    bos: tuple[str, ...] = ()
    after_reply: str = ""
    """What closes a reply that another message follows."""
    after_call: str = ""
    next_turn_closes: bool = True
    """Whether a reply may be closed by the token that opens the next turn, as in GLM's templates."""

    @classmethod
    def of(cls, tokenizer: ChatFacts) -> Self:
        markers = [token for token in tokenizer.added_tokens if not _WITHIN_A_REPLY.search(token)]
        eos, bos = (tokenizer.named_tokens.get(name) for name in ("eos_token", "bos_token"))
        longest_first = tuple(sorted(markers, key=len, reverse=True))
        known = {eos, *filter(_END_OF_TEXT.search, tokenizer.special_tokens)}
        return cls(longest_first, known=tuple(filter(None, known)), bos=(bos,) if bos else ())

    def knowing(self, closing: str) -> Self:
        return replace(self, known=tuple({*self.known, closing.strip()} - {""}))

    def within(self, text: str, start: int, end: int) -> Stop | None:
        """Return the first known stop in this part of the text."""
        places = [(place, token) for token in self.known if (place := text.find(token, start, end)) >= 0]
        if not places:
            return None
        place, token = min(places)
        return Stop(token, place + len(token))

    def find(self, text: str, start: int, end: int, *, is_call: bool = False) -> Stop | None:
        """Return the stop of a reply whose last word ends at `start`, and whose span ends at `end`."""
        if stop := self.within(text, start, end):
            return stop
        end = start + len(text[start:end].rstrip())
        following = self._markers_from(text, end)
        if stop := next((stop for stop in following if stop.token in self.known), None):
            return stop
        if token := next((token for token in self.markers if text.endswith(token, start, end)), None):
            return Stop(token, end)
        if following:
            closes = not _OPEN_LIST_OF_CALLS.search(text, start, end) if is_call else self.next_turn_closes
            return following[0] if closes else None
        closing = self.after_call if is_call else self.after_reply
        return Stop(closing, end, is_added=True) if closing and not text[end:].strip() else None

    def _markers_from(self, text: str, place: int) -> list[Stop]:
        """Return the run of markers that begins at this place, after any whitespace."""
        run = []
        while rest := text[place:].lstrip():
            if not (token := next(filter(rest.startswith, self.markers), None)):
                break
            place = len(text) - len(rest) + len(token)
            run.append(Stop(token, place))
        return run

    def trim(self, message: Message) -> Message:
        """Remove a BOS or a stop token that a message spells, since the template writes its own."""
        role, content = message["role"], message.get("content")
        if type(content) is str and not (
            content.startswith(self.bos) or content.rstrip().endswith(self.known)
        ):
            return message
        if role in RESULT_ROLES or not content:
            return message
        endings = self.known if role == "assistant" else self.after_questions
        if isinstance(content, list):
            parts = [
                part | {"text": self._trimmed(part["text"], endings)} if is_text_part(part) else part
                for part in content
            ]
            return message | {"content": parts}
        if (text := self._trimmed(content, endings)) is content:
            return message
        if role == "assistant" and not text.strip() and "tool_calls" not in message:
            raise DroppedConversation("empty_reply")
        return message | {"content": text}

    def _trimmed(self, text: str, endings: tuple[str, ...]) -> str:
        start, end = 0, len(text)
        while text.startswith(self.bos, start):
            start += len(self.bos[0])
        last = len(text.rstrip())
        while text.endswith(endings, start, last):
            end = last = last - max(len(token) for token in endings if text.endswith(token, start, last))
            while last > start and text[last - 1].isspace():
                last -= 1
        return text[start:end]
