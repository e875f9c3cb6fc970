"""Tokenizing and packing while training runs."""
