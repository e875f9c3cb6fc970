"""Texts in, token ids out: loading a tokenizer, its engines, and the guards that keep them exact."""
