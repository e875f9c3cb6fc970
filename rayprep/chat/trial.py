"""Render the sample of a shape, to learn which spans to keep and what the template does wrong."""

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from rayprep.chat.chat_format import ChatFormat
from rayprep.chat.loss_mask import MaskError
from rayprep.chat.messages import OTHER_ROLES, BadConversation
from rayprep.chat.shapes import TOOLS_WORD, WORD, Shape, Word
from rayprep.terminal import some
from rayprep.tokenizer.spans import Span
from rayprep.tokenizer.spec import ChatFacts

# These are the usual spellings of a token that structures a chat. Tags such as <tools> are meant as text.
MARKER = re.compile(r"<[|｜][^<>\s]{1,40}>|<[^<>\s]{1,40}\|>|<\w+_of_\w+>|</?s>|\[/?INST\]")
END_OF_CALL = re.compile(r"calls?.end")  # More calls may follow such a marker, so it stops nothing.

NO_STOP = (
    "A reply has no supervised stop token, so the model does not learn to stop there. "
    "Give a `chat_template` that ends each reply with a special token, such as {{ eos_token }}."
)
NOT_MARKED = (
    "The chat template's {% generation %} blocks leave out a reply, or take in another message. "
    "Check the mask with `rayprep show`, and move the blocks if that is not intended."
)
NOT_CHECKED = (
    "The chat template refuses rayprep's sample of a conversation, so its mask was not checked. "
    "Check it with `rayprep show`."
)
ROLES = {"assistant", *OTHER_ROLES}
ODD_ROLE = (
    "A message has a role other than system, developer, user, assistant and tool, so it gets no loss. "
    "If it is meant as one of those, rename it."
)
_ANOTHER_TEMPLATE = "Give a `chat_template` that does, or change the records."
_ONLY_THE_LAST = 'Or pass `train_on="last"` with a record for each reply, if it writes that of the last.'


class Trial(NamedTuple):
    kept: tuple[bool, ...] | None
    """Whether each span is a supervised reply's. It is None if all replies are supervised."""
    warnings: tuple[str, ...]

    def select(self, spans: list[Span]) -> list[Span]:
        if self.kept is None:
            return spans
        if len(spans) != len(self.kept):
            raise MaskError("it is unclear which reply each supervised span belongs to")
        return list(itertools.compress(spans, self.kept))


class _Found(NamedTuple):
    """A word, and a place where the template wrote it."""

    place: int
    word: Word


def try_shape(chat: ChatFormat, shape: Shape, tokenizer: ChatFacts) -> Trial:
    """Raise `MaskError` if conversations of this shape would get a wrong mask."""
    sample = shape.sample()
    try:
        text, spans = chat.render(sample.messages, sample.tools)
    except BadConversation:
        return Trial(() if shape.unsupervised else None, (NOT_CHECKED,))
    words = {str(word): word for word in shape.words()}
    found = [_Found(match.start(), words[match[0]]) for match in WORD.finditer(text)]

    trial = Trial(_kept(shape, spans, found) if shape.unsupervised else None, ())
    spans = chat.as_completion(sample, text, trial.select(spans))
    fault = _mask_fault(shape, spans, found)
    if fault and chat.reply_finder:
        raise MaskError(fault)
    warnings = [
        *[ODD_ROLE] * any(message.role not in ROLES for message in shape.messages),
        *[NOT_MARKED] * bool(fault),
        *_unwritten(shape, text, found),
        *[NO_STOP] * _lacks_stop(shape, text, spans, found, tokenizer),
        *_split_markers(text, tokenizer),
    ]
    return trial._replace(warnings=tuple(dict.fromkeys(warnings)))


def _kept(shape: Shape, spans: list[Span], found: list[_Found]) -> tuple[bool, ...]:
    replies = [position for position, message in enumerate(shape.messages) if message.role == "assistant"]
    owners = [_owners(span, found, replies) for span in spans]
    if len(spans) == len(replies) and all(map(set.__contains__, owners, replies)):
        owners = [{reply} for reply in replies]
    if any(own & shape.unsupervised and own - shape.unsupervised for own in owners):
        raise MaskError("it joins a reply that should get the loss with one that should not")
    return tuple(bool(own - shape.unsupervised) for own in owners)


def _owners(span: Span, found: list[_Found], replies: list[int]) -> set[int]:
    """Return the replies whose words a span holds or, if it holds none, all that it may belong to."""
    first, end = (bisect.bisect_left(found, (place,)) for place in span)
    if inside := {word.position for _, word in found[first:end]}.intersection(replies):
        return inside
    before = max((word.position for _, word in found[:first]), default=0)
    after = min((word.position for _, word in found[end:] if word.position >= before), default=replies[-1])
    return {reply for reply in replies if before <= reply <= after}


def _is_trained(shape: Shape, word: Word) -> bool:
    is_reply = shape.messages[word.position].role == "assistant" and word.part != "result"
    return is_reply and word.position not in shape.unsupervised


def _span_at(place: int, spans: list[Span]) -> Span | None:
    index = bisect.bisect_right(spans, place, key=lambda span: span[0]) - 1
    return spans[index] if index >= 0 and place < spans[index][1] else None


def _mask_fault(shape: Shape, spans: list[Span], found: list[_Found]) -> str | None:
    for place, word in found:
        is_supervised = _span_at(place, spans) is not None
        if is_supervised and not _is_trained(shape, word):
            role = "tool" if word.part == "result" else shape.messages[word.position].role
            return f"it writes a {role[:40]} message within the assistant's turn"
        if _is_trained(shape, word) and not is_supervised:
            return "it writes a reply outside the assistant's turn"
    return None


def _unwritten(shape: Shape, text: str, found: list[_Found]) -> Iterator[str]:
    written = {word for _, word in found}
    for word in (word for word in shape.words() if word not in written):
        message = shape.messages[word.position]
        if word.part == "reasoning":  # Templates drop the reasoning of the history on purpose.
            if _is_trained(shape, word):
                remedy = [_ANOTHER_TEMPLATE, *[_ONLY_THE_LAST] * (word.position < len(shape.messages) - 1)]
                yield " ".join(["The chat template does not write a supervised reply's reasoning.", *remedy])
            continue
        whole = f'a "{message.role}" message' if message.role in ROLES else "a message of an unusual role"
        content = "the text beside a tool call" if message.num_calls else whole
        what = {"call": "a tool call", "result": "a tool's result", "content": content}[word.part]
        yield f"The chat template does not write {what}. {_ANOTHER_TEMPLATE}"
    if shape.has_tools and TOOLS_WORD not in text:
        yield f"The chat template does not write a record's tools. {_ANOTHER_TEMPLATE}"


def _lacks_stop(
    shape: Shape, text: str, spans: list[Span], found: list[_Found], tokenizer: ChatFacts
) -> bool:
    """Tell whether any run of supervised text ends a reply without a token that generation could stop at."""
    markers = {*tokenizer.special_tokens, *filter(MARKER.fullmatch, tokenizer.added_tokens)}
    stops = [marker for marker in markers if not END_OF_CALL.search(marker)]
    last_words = {word.position: place for place, word in found if _is_trained(shape, word)}
    endings = [(place, span[1]) for place in last_words.values() if (span := _span_at(place, spans))]
    if not last_words and spans:  # Every reply is empty.
        endings = spans[-1:]
    joined_ends = {end: next_end for (_, end), (start, next_end) in itertools.pairwise(spans) if start == end}
    for start, end in endings:
        while joined_ends.get(end, end) != end:
            end = joined_ends[end]
        if not any(stop in text[start:end] for stop in stops):
            return True
    return False


def _split_markers(text: str, tokenizer: ChatFacts) -> Iterator[str]:
    added = set(tokenizer.added_tokens)
    if split := sorted(set(MARKER.findall(text)) - added):
        yield (
            f"The chat template writes markers that are not single tokens of this tokenizer: {some(split)}. "
            "Unless the model was trained that way, use the template's own tokenizer, or add these tokens."
        )
