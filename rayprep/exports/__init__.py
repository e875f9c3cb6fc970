"""A corpus, rewritten in the formats of other trainers."""
