"""Records in, token ids out."""
