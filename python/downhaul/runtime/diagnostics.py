"""Reads what the passes report."""

import re

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.locating import locate, locate_at


def fault_of_user(diagnostics: str) -> Exception | None:
    """The exception for a failed compilation, if a pass has named the class of one."""
    classes = ShapeError, UnsupportedError, MemoryError, TypeError, ValueError
    kinds = {each.__name__: each for each in classes}
    # A transform can make an array that is too big out of ones that are not, such as a loop's tape.
    too_big = r"'dh\.\w+' op type '(.*)' is too large to address"
    diagnostics = re.sub(too_big, r"MemoryError: unable to allocate \1", diagnostics)
    found = re.search(rf"^(loc\(.*?\)): ({'|'.join(kinds)}): (.*)", diagnostics, re.MULTILINE)
    if found is None:
        return None
    error: Exception = kinds[found[2]](found[3])
    place = re.search(r'"([^"]*)"\("([^"]*)":(\d+):', found[1])
    if place is None:
        return locate(error)
    function, filename = map(unescaped, (place[1], place[2]))
    return locate_at(error, filename, int(place[3]), function)


def unescaped(text: str) -> str:
    """MLIR prints a backslash twice, and an unusual byte as a backslash and two hex digits."""

    def byte(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if match[1] else b"\\"

    return re.sub(rb"\\(?:\\|(\w\w))", byte, text.encode()).decode(errors="replace")
