"""`decontaminate`: finding the documents that quote a benchmark."""
