"""Reading the values of flags that are lists or sizes."""

import re
from fractions import Fraction

from typer import BadParameter

from rayprep.terminal import printable

SIZE = re.compile(r"\s*\+?([0-9]{1,20}(?:\.[0-9]{1,20})?(?:E[0-9]{1,2})?) ?([KMBGT]?)\s*")
ZEROS = {"": 0, "K": 3, "M": 6, "B": 9, "G": 9, "T": 12}


def size(text: str) -> int:
    """Read 1500000, 1_500_000, 1.5e6 or 1.5M. A comma is refused, since it may be a decimal point."""
    found = SIZE.fullmatch(text.upper().replace("_", ""))
    value = Fraction(found[1]) * 10 ** ZEROS[found[2]] if found else Fraction(0)
    if value < 1 or value.denominator != 1:
        raise BadParameter(printable(f"give a whole number above 0, such as 5000, 10M or 1.5B, not {text!r}"))
    return int(value)


def numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise BadParameter(
            printable(f"give numbers with commas between, as in 0.7,0.3, not {text!r}")
        ) from None
