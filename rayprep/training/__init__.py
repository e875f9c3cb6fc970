"""Feeding a stored corpus to training: rows, their order, and batches. It needs no Ray."""
