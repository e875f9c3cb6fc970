"""This package examines a corpus before a model is trained on it. It never reads the tokens themselves.

    indexes, counts -> lengths.py -> charts.py     -> report.py     (an HTML page)
    model_files.py  -> weights.py -> embeddings.py -> untrained.py  (a list of tokens)

`vocabularies.py` compares a model's tokenizer with the data's, and `reset.py` writes a model's fixed copy.

- The *counts* say how often each token id occurs.
- The *survey* is one pass over the indexes that collects the documents' lengths.
- A *fit* says how much padding and cutting those lengths cause at one sequence length.
- A special token is *spelled* if it came from the text itself, and was not added around a document.
- A *row* of an embedding matrix is the vector of one token id. It has nothing to do with a packed row.
- A *dead cluster* is a tight group of rows that were never trained. Its *seeds* reveal it.
"""
