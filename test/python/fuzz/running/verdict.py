"""What became of a program."""

from collections import Counter
from typing import NamedTuple

COMPARED, RAISED, REFUSED, UNDETERMINED, FAILED = STATES = (
    "compared",
    "raised alike",
    "refused",
    "undetermined",
    "failed",
)
EXACTLY, CLOSELY, LOOSELY = CLOSENESS = ("exactly", "within 1%", "loosely in places")


class Verdict(NamedTuple):
    state: str
    # What shrinking keeps the same.
    kind: str = ""
    details: str = ""
    # What became of its calls, and how closely their results were compared.
    tally: Counter | None = None
