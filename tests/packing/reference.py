"""This reference packs in the slow and obvious way.

A row is a list of pieces. A piece is a list of pairs: an id, and whether the loss applies to it.
"""

import numpy as np


def random_documents(random, count, longest):
    """Make documents whose ids are all different and above 0, so that each token can be traced."""
    lengths = [
        random.choice([0, 1, random.randint(0, longest), random.randint(0, longest)]) for _ in range(count)
    ]
    ids = iter(range(1, sum(lengths) + 1))
    return [[next(ids) for _ in range(length)] for length in lengths]


def random_masks(random, documents):
    return [[random.randint(0, 1) for _ in document] for document in documents]


def pack(documents, seq_len, strategy="concat", long_documents="split", masks=None, window=float("inf")):
    has_masks, masks = bool(masks), masks or [[1] * len(document) for document in documents]
    documents = [list(zip(*pair, strict=True)) for pair in zip(documents, masks, strict=True)]
    if strategy == "concat":
        return concat(documents, seq_len)
    windows = [[]]
    for document in documents:
        if sum(map(len, windows[-1])) >= window:
            windows.append([])
        windows[-1].append(document)
    rows = []
    for documents in windows:
        packed = best_fit(documents, seq_len, long_documents)
        if has_masks and not all(any(map(has_label, row)) for row in packed):
            packed = best_fit([it for it in documents if has_label(it[:seq_len])], seq_len, long_documents)
        rows += packed
    return rows


def has_label(piece):
    return any(in_loss for _, in_loss in piece[1:])


def concat(documents, seq_len):
    rows, count = [], 0
    for document in documents:
        for position, token in enumerate(document):
            if count % seq_len == 0:
                rows.append([])
            if count % seq_len == 0 or position == 0:
                rows[-1].append([])
            rows[-1][-1].append(token)
            count += 1
    return rows


def best_fit(documents, seq_len, long_documents):
    pieces = []
    for document in documents:
        cuts = [document[start : start + seq_len] for start in range(0, len(document), seq_len)]
        pieces += (
            cuts if len(cuts) == 1 else {"split": cuts, "truncate": cuts[:1], "drop": []}[long_documents]
        )

    def used(row):
        return sum(len(pieces[piece]) for piece in row)

    rows = []
    for piece in sorted(range(len(pieces)), key=lambda piece: -len(pieces[piece])):
        with_room = [row for row in rows if used(row) + len(pieces[piece]) <= seq_len]
        if with_room:
            max(with_room, key=used).append(piece)
        else:
            rows.append([piece])
    return [[pieces[piece] for piece in row] for row in sorted(map(sorted, rows))]


def fields(rows, seq_len, pad_id=0, reset_positions=True, segment_ids=False):
    batch = {"input_ids": [], "position_ids": [], "labels": [], "segment_ids": []}
    for row in rows:
        padding = [(pad_id, 0)] * (seq_len - sum(map(len, row)))
        column = 0
        for segment, piece in [*enumerate(row, 1), (0, padding)]:
            for offset, (token, in_loss) in enumerate(piece):
                position = offset if reset_positions else column
                batch["input_ids"].append(token)
                batch["position_ids"].append(position)
                batch["labels"].append(token if in_loss and position else -100)
                batch["segment_ids"].append(segment)
                column += 1
    if not segment_ids:
        del batch["segment_ids"]
    return {name: np.array(values, np.int64).reshape(-1, seq_len) for name, values in batch.items()}


def stats(documents, rows, seq_len, long_documents="split"):
    kept = {id_ for row in rows for piece in row for id_, _ in piece}
    dropped = [ids for ids in documents if ids and ids[0] not in kept]
    truncated = [ids for ids in documents if ids and ids[0] in kept and ids[-1] not in kept]
    return {
        "num_rows": len(rows),
        "kept_tokens": len(kept),
        "padding_tokens": len(rows) * seq_len - len(kept),
        "truncated_documents": len(truncated),
        "truncated_tokens": sum(len(ids) - seq_len for ids in truncated),
        "dropped_documents": len(dropped),
        "dropped_tokens": sum(map(len, dropped)),
        "unlabeled_documents": sum(len(ids) <= seq_len or long_documents != "drop" for ids in dropped),
    }


def label_stats(documents, masks, rows):
    """Follow each supervised token of fine-tuning data by its id."""
    if masks is None:
        return {}
    owner = {id_: number for number, document in enumerate(documents) for id_ in document}
    kept = {id_ for row in rows for piece in row for id_, _ in piece}
    lost = [
        id_
        for document, mask in zip(documents, masks, strict=True)
        for id_, in_loss in zip(document, mask, strict=True)
        if in_loss and id_ not in kept
    ]
    truncated = sum(documents[owner[id_]][0] in kept for id_ in lost)
    unlabeled = [row for row in rows if not any(map(has_label, row))]
    return {
        "truncated_supervised_tokens": truncated,
        "dropped_supervised_tokens": len(lost) - truncated,
        "unlabeled_rows": len(unlabeled),
        "first_losing_document": min(map(owner.get, lost), default=None),
        "first_unlabeled_document": min((owner[row[0][0][0]] for row in unlabeled), default=None),
    }


def assert_same(batch, expected):
    assert batch.keys() == expected.keys()
    for name in batch:
        np.testing.assert_array_equal(batch[name], expected[name], err_msg=name, strict=True)
