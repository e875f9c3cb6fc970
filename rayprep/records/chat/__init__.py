"""Turn a conversation into text, and find the parts of that text that the loss applies to.

    once        tokenizer --> Template --> ChatFormat
                     renderer.py   learning.py

    per shape   shape --> sample --> Trial: where each part goes, and where each reply stops
                   shapes.py   trial.py

    per record  Conversation --> text and turns --> check that nothing is lost --> spans
                   template.py, turns.py   completeness.py               loss_mask.py

renderer.py joins these steps.

- A *message* is a dict with a role and content, as transformers takes it. A *reply* is the assistant's.
- A *switch* is a key of a message, such as `weight`, that says whether to train on it.
- A *template* is the Jinja program that renders messages as text. It runs in sandbox.py.
- A *turn* is the part of the text that the template wrote for one message.
- The *generation prompt* is what the template writes to make the model start a reply.
- A *stop* is the token that ends a reply, at which generation stops.
- A *span* is a range of characters that the loss applies to. Tokens that overlap one are *supervised*.
- A *shape* is a conversation without its words. A *sample* is a shape filled with words that can be traced.
- A *plain* conversation is only a list of system, user and assistant messages with text, all replies
  supervised. Most are plain. They need no conversion, and their roles stand for their shape.
- A *stencil* is a template's output for some roles, with a *blank* for each message's text. With one, a plain
  conversation needs no Jinja (stencil.py, blanks.py).
- A *format* is a template together with what samples have shown about it.
"""
