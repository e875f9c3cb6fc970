"""Finding the documents to remove from a corpus or to take for a blend, with plain functions on arrays.

    tokens  ->  words  ->  n-grams  ->  band keys  ->  candidates  ->  similarity  ->  who stays
                                    ->  the benchmarks' index

A *word* is a 64-bit hash of its characters, found by the loops of `scanning.py`. Words and n-grams are
held as `Documents`, with hashes in place of ids. A *candidate* is an earlier document that is worth comparing
with a later one. `work/deduplicating.py` and `work/decontaminating.py` run these steps over a corpus.
`work/blending/` uses the quotas of `shares.py` and the random keys of `hashes.py`.
"""
