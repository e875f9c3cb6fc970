"""Reading back the row numbers that the `numbered` fixture writes."""


def numbers(batches):
    """The rows of the batches in order, with 0 for each row of padding."""
    return [number for batch in batches for number in batch["input_ids"][:, 0].tolist()]


def real(batches):
    return [number for number in numbers(batches) if number]
