"""These helpers read back the row numbers that the `numbered` fixture writes."""


def numbers(batches):
    """Return the number of each row in the batches, in order, with 0 for a row of padding."""
    return [number for batch in batches for number in batch["input_ids"][:, 0].tolist()]


def real(batches):
    return [number for number in numbers(batches) if number]
