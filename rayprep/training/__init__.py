"""This package feeds a stored corpus to a training loop. It needs neither Ray nor torch.

    corpus -> TokenView -> PackedDataset -> Mixture (optional) -> Loader
              tokens       rows             rows of several       one rank's
              end to end   by number        datasets              batches

- An *extent* is a run of whole documents in one shard. A `TokenView` lays extents end to end.
- A *span* is a start and an end among a view's tokens. A row is read from one or more spans.
- A *rank* is one of the processes that train together.
- An epoch's *order* lists every row once, and a *place* is an index into that order.
- In a *step*, every rank gets one batch. Together these batches take the next places of the order.
- A *stretch* is a run of steps with one batch size and number of ranks. An epoch's *history* lists them.
- A *pass* is one iteration over a loader. It covers a whole epoch, or after a resume the rest of one.

`callers.py` has all that depends on how torch, accelerate, transformers and torchdata use these classes.
The `packing` package defines rows, pieces and batches.
"""
