"""`decontaminate`: finding the documents that quote a benchmark.

search.py       the phases, and which fragments are boilerplate; start here
benchmarks.py   reads the items from the benchmarks' files
items.py        their words, and the runs of words that are an item's own
index.py        finds whole fields, short pieces and runs in documents
markup.py       takes escapes and tags out of a text before that
lookup.py       the hash tables of the index
"""
