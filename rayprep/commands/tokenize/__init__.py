"""`tokenize`, `count` and `tokenize_dataset`: from records to ids."""
