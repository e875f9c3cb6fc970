"""Encode conversations: the ids are the chat template's, and the loss is on what the assistant writes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from rayprep.documents import Kind
from rayprep.errors import RayprepError
from rayprep.options import PathLike
from rayprep.records.chat.messages import BadConversation, DroppedConversation
from rayprep.records.chat.renderer import ChatRenderer, load_renderer
from rayprep.records.conversation_fields import VARIABLES_FIELD, ConversationFields
from rayprep.records.encoder import EncodedRecords
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine, DocumentError
from rayprep.tokenizer.spans import Span, encode_with_mask
from rayprep.tokenizer.spec import ChatFacts


@dataclass(frozen=True)
class ConversationEncoder:
    fields: ConversationFields
    renderer: ChatRenderer = field(repr=False)

    kind = Kind.CHAT

    @classmethod
    def of(
        cls, tokenizer: ChatFacts, fields: ConversationFields, chat_template: PathLike | None = None
    ) -> Self:
        """Use a tokenizer's own chat template, or the one in the file `chat_template`."""
        return cls(fields, load_renderer(tokenizer, chat_template, fields.variables, fields.ignored))

    @property
    def settings(self) -> dict[str, Any]:
        return self.fields.settings | self.renderer.settings

    def encode(self, chunk: Chunk, engine: Callable[[], AuditedEngine]) -> EncodedRecords:
        bad, dropped, num_bytes = dict(chunk.bad), {}, 0
        texts, spans = [""] * len(chunk), [list[Span]()] * len(chunk)
        for position, record in enumerate(self.fields.records(chunk)):
            try:
                conversation, variables = self.fields.read(record)
                if position in bad or not conversation.messages:
                    continue
                if variables is not self.fields.variables:
                    self._check_variables(variables)
                text, its_spans = self.renderer.render(conversation, variables)
                num_bytes += len(text) if text.isascii() else len(text.encode())
                texts[position], spans[position] = text, its_spans
            except DroppedConversation as reason:
                dropped[position] = str(reason)
            except BadConversation as error:
                bad.setdefault(position, str(error))
            except UnicodeEncodeError:
                bad[position] = "the conversation holds a lone surrogate, which is not valid Unicode"
            except RayprepError as error:  # The template or an option is at fault, so skipping is no remedy.
                raise DocumentError(position, str(error)) from error
        documents = encode_with_mask(texts, spans, engine())
        documents = replace(documents, ids=documents.ids.astype(engine().spec.info.dtype))
        return EncodedRecords(documents, bad, num_bytes, dropped, texts=texts)

    def _check_variables(self, variables: dict[str, Any]) -> None:
        """A record's variable may be misspelled, or hold instructions that only another template writes."""
        unused = [name for name in self.renderer.unused(variables) if variables[name] not in ("", [], {})]
        if unused and VARIABLES_FIELD not in self.fields.ignored:
            raise BadConversation(
                f'field "{VARIABLES_FIELD}" sets "{unused[0][:40]}", which the chat template does not use; '
                f'correct the name, or pass `ignore="{VARIABLES_FIELD}"` if that is meant'
            )
