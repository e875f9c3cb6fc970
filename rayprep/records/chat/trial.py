"""Render the sample of a shape, to learn where the template writes each part and where each reply stops."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from rayprep.errors import RayprepError
from rayprep.records.chat.loss_mask import MaskError, Stop
from rayprep.records.chat.messages import BadConversation, Conversation
from rayprep.records.chat.shapes import WORD, Shape, Word
from rayprep.records.chat.template import ChatFormat
from rayprep.tokenizer.spans import Span

NO_STOP = (
    "the chat template ends a reply with no stop token, so the model would not learn to stop. Use the "
    "template's own tokenizer, in which its markers are single tokens, or give a `chat_template` that ends "
    "each reply and each call with one, such as {{ eos_token }}"
)


class Found(NamedTuple):
    """A word, and a place where the template wrote it."""

    start: int
    end: int
    word: Word


class _Stretch(NamedTuple):
    """The loss runs from the start of the span `first` to a place near the end of the span `last`."""

    first: int
    last: int
    stop: Stop
    """Its end counts from the end of the span."""


class MaskPlan(NamedTuple):
    """Turns the spans of all replies into those of the supervised replies, each ending at its stop."""

    num_spans: int
    stretches: list[_Stretch]

    def apply(self, text: str, spans: list[Span]) -> tuple[str, list[Span]]:
        if len(spans) != self.num_spans:
            raise MaskError("it is unclear which reply each supervised span belongs to")
        supervised = []
        for first, last, (token, shift, is_added) in self.stretches:
            start, end = spans[first][0], spans[last][1] + shift
            if is_added and not text[end:].strip():
                text, end = text[:end] + token, end + len(token)
            elif not text.endswith(token, start, end):
                raise MaskError(f"it does not end a reply with {token}, as it does for other words")
            supervised.append((start, end))
        return text, supervised


class Trial:
    """Raises `BadConversation` if the template refuses the sample."""

    def __init__(self, chat: ChatFormat, shape: Shape, sample: Conversation) -> None:
        self.chat, self.shape, self.sample = chat, shape, sample
        self.rendering = chat.render(sample.messages, sample.tools)
        self.words = shape.words()
        words = {str(word): word for word in self.words}
        matches = WORD.finditer(self.rendering.text)
        self.found = [Found(*match.span(), words[match[0]]) for match in matches if match[0] in words]
        self.replies = [at for at, message in enumerate(shape.messages) if message.role == "assistant"]
        self._plans: dict[frozenset[int], MaskPlan] = {}

    def plan(self, unsupervised: frozenset[int], *, trusts_blocks: bool = False) -> MaskPlan:
        """Raise `RayprepError` if the mask would be wrong, and `BadConversation` if a reply has no stop."""
        if unsupervised not in self._plans:
            spans = self.chat.spans(self.rendering, self.sample.messages)
            kept = self._kept(spans, unsupervised) if unsupervised else list(range(len(spans)))
            if self.chat.reply_finder or not trusts_blocks:
                self._check([spans[number] for number in kept], unsupervised)
            self._plans[unsupervised] = MaskPlan(len(spans), list(self._stretches(spans, kept, unsupervised)))
        return self._plans[unsupervised]

    def _between(self, start: int, end: int) -> list[Found]:
        return self.found[bisect.bisect_left(self.found, (start,)) : bisect.bisect_left(self.found, (end,))]

    def _is_trained(self, word: Word, unsupervised: frozenset[int]) -> bool:
        is_reply = self.shape.messages[word.position].role == "assistant" and not word.is_result
        return is_reply and word.position not in unsupervised

    def _kept(self, spans: list[Span], unsupervised: frozenset[int]) -> list[int]:
        owners = list(map(self._owners, spans))
        if len(spans) == len(self.replies) and all(map(set.__contains__, owners, self.replies)):
            owners = [{reply} for reply in self.replies]
        if any(own & unsupervised and own - unsupervised for own in owners):
            raise MaskError("it joins a reply that should get the loss with one that should not")
        return [number for number, own in enumerate(owners) if own - unsupervised]

    def _owners(self, span: Span) -> set[int]:
        """Return the replies whose words a span holds or, if it holds none, all that it may belong to."""
        if inside := {found.word.position for found in self._between(*span)}.intersection(self.replies):
            return inside
        before = max((found.word.position for found in self._between(0, span[0])), default=0)
        later = (found.word.position for found in self._between(span[1], len(self.rendering.text)))
        after = min((position for position in later if position >= before), default=len(self.shape.messages))
        return {reply for reply in self.replies if before <= reply <= after}

    def _check(self, spans: list[Span], unsupervised: frozenset[int]) -> None:
        supervised = {found for span in spans for found in self._between(*span)}
        for found in self.found:
            if (found in supervised) == self._is_trained(found.word, unsupervised):
                continue
            role = "tool" if found.word.is_result else self.shape.messages[found.word.position].role
            fault = f"a {role[:40]} message within" if found in supervised else "a reply outside"
            if self.chat.reply_finder:
                raise MaskError(f"it writes {fault} the assistant's turn")
            raise RayprepError(
                f"the chat template writes {fault} its {{% generation %}} blocks; move the blocks in a copy "
                'that you give as `chat_template`, or pass `ignore="blocks"` if that is meant'
            )

    def _stretches(
        self, spans: list[Span], kept: list[int], unsupervised: frozenset[int]
    ) -> Iterator[_Stretch]:
        text, stops = self.rendering.text, self.chat.stops
        last_words = {f.word.position: f for f in self.found if self._is_trained(f.word, unsupervised)}
        has_empty_reply = len(last_words) < len(set(self.replies) - unsupervised)
        first = None
        for index, last in enumerate(kept):
            first = last if first is None else first
            start, end = spans[first][0], spans[last][1]
            words = self._between(start, end)
            tail = words[-1].end if words else start
            stop = stops.within(text, tail, end)
            if not stop and kept[index + 1 : index + 2] == [last + 1] and spans[last + 1][0] == end:
                continue  # The reply goes on in the next span.
            is_call = bool(words) and words[-1].word.part == "call"
            ends_reply = last_words.get(words[-1].word.position) == words[-1] if words else has_empty_reply
            if ends_reply or is_call:
                stop = stops.find(text, tail, end, is_call=is_call)
            if ends_reply and not stop:
                raise BadConversation(NO_STOP)
            stop = stop or Stop("", end)
            follows_a_stop = not words and not ends_reply and first > 0 and spans[first - 1][1] == start
            if (text[start : stop.end].strip() and not follows_a_stop) or stop.is_added:
                yield _Stretch(first, last, stop._replace(end=stop.end - end))
            first = None
