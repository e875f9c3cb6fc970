"""Tokens to rows, and rows to the fields of a batch, in plain NumPy."""
