"""Names, counts, sizes and times, as a terminal or a page shows them."""


def printable(text: str) -> str:
    """Names come from files, and must neither steer the terminal nor reorder what follows them."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def amount(count: int) -> str:
    units = ((10**9, "GB"), (10**6, "MB"), (10**3, "kB"))
    sizes = (f"{count / scale:.1f} {unit}" for scale, unit in units if count >= scale)
    return next(sizes, counted(count, "byte"))


def duration(seconds: float) -> str:
    units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))
    scale, unit = next((each for each in units if seconds >= each[0]), units[-1])
    return f"{seconds / scale:.2f} {unit}"
