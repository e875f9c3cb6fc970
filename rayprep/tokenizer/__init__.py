"""Turn texts into exactly the ids that AutoTokenizer gives, but faster.

    on the driver                                         on each worker
    name --> tokenizer --> TokenizerSpec --> Verdict ==>  engine --> AuditedEngine --> ids --> loss mask
       loading.py     spec.py       engine_choice.py    engines.py    audit.py           spans.py

- The *pipeline* is the JSON of a `tokenizers.Tokenizer`: its normalizer, pre-tokenizer, model and added
  tokens.
- The *spec* holds the pipeline and the tokens that go around a text. It is all that a worker needs.
- A text's *bare ids* are its ids without those tokens, such as BOS and EOS.
- An *engine* turns texts into bare ids. The *reference* is the engine that transformers itself uses. The
  faster ones are fastokens and a cache of words.
- prepared.py does the driver's part once for a run, and cache.py remembers it for later runs.
- *Probes* are awkward texts. A faster engine is used only if it agrees with the reference on all of them.
- The *audit* encodes a sample of the real documents again with the reference.
"""
