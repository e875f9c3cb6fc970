"""`dedup`: finding the documents that are near copies of earlier ones."""
