"""The batches that a stream must give, worked out the slow way."""

from tests.packing import reference

EOS = 50256  # GPT-2's, which also pads


def batches(documents, seq_len, batch_size, *, rank=0, world_size=1, pad_id=0, **packing):
    rows, step = reference.pack(documents, seq_len, **packing), batch_size * world_size
    steps = [rows[first : first + step] for first in range(0, len(rows), step)]
    if len(steps) > 1 and batch_size > 1:
        while len(steps[-1]) < world_size:
            steps[-1].insert(0, steps[-2].pop())
    shares = [
        rows[rank * batch_size :][:batch_size] if len(rows) == step else rows[rank::world_size]
        for rows in steps
    ]
    return [reference.fields(rows + [[]] * (batch_size - len(rows)), seq_len, pad_id) for rows in shares]


def assert_batches(found, expected):
    for batch, wanted in zip(found, expected, strict=True):
        reference.assert_same(batch, wanted)
