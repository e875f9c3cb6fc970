"""What the tests of conversations and completions share."""

import collections
import copy
import functools
import itertools

from rayprep.options import RecordOptions
from rayprep.records.choice import conversation_fields
from rayprep.records.conversation import ConversationEncoder
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine
from rayprep.tokenizer.engine_choice import Engines
from rayprep.tokenizer.spec import ChatFacts, EncodingOptions, describe
from tests.tokenizers_used import SMOLLM2, auto


@functools.cache
def chat_tokenizer(name=SMOLLM2):
    """A tokenizer that knows the markers of the test templates, and its encoder."""
    tokenizer = copy.deepcopy(auto(name))
    tokenizer.add_tokens(
        ["<|im_start|>", "<|im_end|>", "<|head|>", "<|eot|>", "<end_of_turn>"], special_tokens=True
    )
    return tokenizer, AuditedEngine(Engines(describe(tokenizer, EncodingOptions())))


def encoder_of(tokenizer, **options):
    options = RecordOptions(
        **({} if "completion_field" in options else {"messages_field": "messages"}), **options
    )
    return ConversationEncoder.of(
        ChatFacts.of(tokenizer), conversation_fields(options), options.chat_template
    )


def encoder_for(template, name=SMOLLM2, **options):
    tokenizer = copy.copy(chat_tokenizer(name)[0])
    tokenizer.chat_template = template
    return encoder_of(tokenizer, **options)


def chunk_of(**columns):
    count = len(next(iter(columns.values())))
    return Chunk(collections.defaultdict(lambda: [None] * count, columns), range(1, count + 1), count, 0)


def encode_chats(encoder, conversations, tools=None, name=SMOLLM2):
    chunk = chunk_of(messages=conversations, tools=[None] * len(conversations) if tools is None else tools)
    return encoder.encode(chunk, lambda: chat_tokenizer(name)[1])


def rows_of(encoded):
    """Each document's ids and mask."""
    documents = encoded.documents
    return [
        (documents.ids[start:end].tolist(), documents.mask[start:end].tolist())
        for start, end in itertools.pairwise(documents.offsets)
    ]


def reference_row(template, messages, tools=None, name=SMOLLM2):
    """The ids and the mask that transformers gives for a marked template."""
    row = chat_tokenizer(name)[0].apply_chat_template(
        messages, tools=tools, chat_template=template, return_assistant_tokens_mask=True
    )
    return row["input_ids"], row["assistant_masks"]


def supervised(row, name=SMOLLM2):
    """The text of each run of supervised tokens."""
    runs = itertools.groupby(zip(*row, strict=True), key=lambda pair: pair[1])
    return [chat_tokenizer(name)[0].decode([id_ for id_, _ in run]) for on, run in runs if on]


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}
