"""Inputs, as shards that are read in chunks of records."""
