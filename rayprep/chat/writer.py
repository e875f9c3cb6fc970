"""Write conversations in one format, and remember what was learned about each shape."""

from rayprep.chat.chat_format import ChatFormat
from rayprep.chat.loss_mask import MaskError
from rayprep.chat.losses import Study
from rayprep.chat.messages import OTHER_ROLES, BadConversation, Conversation, Message
from rayprep.chat.shapes import Shape
from rayprep.chat.stencil import Stencil
from rayprep.chat.trial import Trial
from rayprep.tokenizer.spans import Span

MAX_REMEMBERED_MESSAGES = 1 << 15  # Each takes about a kilobyte.


class Writer:
    def __init__(self, chat: ChatFormat, ignored: frozenset[str]) -> None:
        self.chat, self._ignored = chat, ignored
        self._studies: dict[Shape, Study] = {}
        self._stencils: dict[tuple[str, ...], Stencil | None] = {}
        self._num_messages = 0

    def write(self, conversation: Conversation) -> tuple[str, list[Span]]:
        if roles := conversation.plain_roles:
            if roles not in self._stencils:
                self._stencils[roles] = self._stencil(conversation)
            if (stencil := self._stencils.get(roles)) and (filled := stencil.fill(conversation.messages)):
                return filled
        elif "roles" not in self._ignored:
            self._check_roles(conversation.messages)
        return self._through_jinja(conversation)

    def _stencil(self, conversation: Conversation) -> Stencil | None:
        shape = Shape.of(conversation.messages, None, frozenset())
        study = self._study(shape)
        if study is None or not study.excused.issuperset(study.layout.absent):
            return None
        needed = {word.position for word in study.trial.words if word not in study.excused}
        return Stencil.of(self.chat, conversation.plain_roles, study.plan(frozenset()), needed)

    def _check_roles(self, messages: list[Message]) -> None:
        """Many templates write any role as it is. One that means the assistant would then get no loss."""
        for message in messages:
            role = message["role"]
            if role != "assistant" and role not in OTHER_ROLES and not self.chat.template.mentions(role):
                raise BadConversation(
                    f"a message has the role {role[:40]!r}, which the chat template does not know; "
                    'rename it, or pass `ignore="roles"` to keep it without loss'
                )

    def _through_jinja(self, conversation: Conversation) -> tuple[str, list[Span]]:
        chat = self.chat
        messages = chat.forms.adapt(list(map(chat.stops.trim, conversation.messages)))
        tools = chat.forms.adapt_tools(conversation.tools)
        rendering = chat.template.render(messages, tools)

        shape = Shape.of(messages, tools, conversation.unsupervised)
        study = self._study(shape) or self._study_like(shape, messages)
        unsupervised = study.unsupervised(
            study.layout.missing(rendering.text, messages, tools, study.excused)
        )
        plan = study.plan(unsupervised)
        try:
            spans = chat.spans(rendering, conversation.messages)
            try:
                text, spans = plan.apply(rendering.text, spans)
            except MaskError:  # A key that samples lack, such as a recipient, can change how a reply ends.
                plan = self._study_like(shape, messages).plan(unsupervised)
                text, spans = plan.apply(rendering.text, spans)
        except MaskError as error:  # Its shape passed, so the fault lies in this record's own words or keys.
            raise BadConversation(str(error)) from error

        start = conversation.completion_start
        if start and spans and start in study.trial.replies and start not in unsupervised:
            spans = chat.after_prompt(messages[:start], tools, text, spans)
        return text, spans

    def _study(self, shape: Shape) -> Study | None:
        """Return None if the template refuses the shape's sample."""
        if study := self._studies.get(shape):
            return study
        self._num_messages += len(shape.messages)
        if self._num_messages > MAX_REMEMBERED_MESSAGES:
            self._studies, self._stencils, self._num_messages = {}, {}, 0
        try:
            study = self._studies[shape] = Study(Trial(self.chat, shape, shape.sample()), self._ignored)
        except BadConversation:
            return None
        return study

    def _study_like(self, shape: Shape, messages: list[Message]) -> Study:
        """Study a sample that has one record's own keys. It tells nothing about other records."""
        try:
            return Study(Trial(self.chat, shape, shape.sample_like(messages)), self._ignored)
        except BadConversation as error:
            raise BadConversation(f"its mask cannot be checked, since with other words {error}") from error
