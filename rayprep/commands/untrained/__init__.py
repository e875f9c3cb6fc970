"""`untrained`: the ids in the data whose embeddings a model never trained."""
