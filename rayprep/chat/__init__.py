"""Turn a conversation into text, and find the parts of that text that the loss applies to.

    once        tokenizer --> Template --> ChatFormat
                      loading.py    samples.py

    per record  stored value --> messages --> text and turns --> spans
                        messages.py   template.py        loss_mask.py

- A *message* is a dict with a role and content, as transformers takes it.
- A *template* is the Jinja program that renders messages as text. It runs in sandbox.py.
- A *turn* is the part of the text that the template wrote for one message.
- The *generation prompt* is what the template writes to make the model start a reply.
- A *span* is a range of characters that the loss applies to. Tokens that overlap one are *supervised*.
- A *format* is a template together with what sample conversations have shown about it.
"""
