"""A random corpus in which every token can be traced to its document."""

from itertools import pairwise

from tests.corpora import write_corpus
from tests.packing import reference


def write_random(path, random, has_masks):
    documents = [[9999], *reference.random_documents(random, 50, 20)]
    masks = reference.random_masks(random, documents) if has_masks else None
    cuts = list(pairwise([0, *sorted(random.choices(range(52), k=5)), 51]))
    shards, shard_masks = [documents[a:b] for a, b in cuts], masks and [masks[a:b] for a, b in cuts]
    vocab_size = random.choice([10_000, 70_000])
    return write_corpus(path, shards, masks=shard_masks, vocab_size=vocab_size, pad_id=7), documents, masks
