"""Reads and fills the templates of the `.txt` files.

In a template `{a;b}` is a choice, `$name` a field, and a backslash with `n` a new line. One that
starts with `3*` counts three times, and one with `!` may give far more than it takes, so it is for
short axes only.
"""

import functools
import re
import string
from pathlib import Path

_CHOICE = re.compile(r"(?<!\$)\{((?:[^{}]|(?<=\$)\{\w+\})*)\}")
_LONGEST_SHORT_AXIS = 300


@functools.cache
def sections(name):
    found = {}
    for line in Path(__file__).with_name(f"{name}.txt").read_text().splitlines():
        if header := re.fullmatch(r"\[(\w+)\]", line):
            templates = found[header[1]] = []
        elif line and not line.startswith("#"):
            weight, template = re.fullmatch(r"(?:(\d+)\* )?(.*)", line).groups("1")
            templates += [template.replace(r"\n", "\n")] * int(weight)
    return found


def filled(template, fields):
    if template.startswith("!"):
        if max(fields.shape, default=0) > _LONGEST_SHORT_AXIS or len(fields.shape) > 3:
            raise ValueError("it may be too large")
        template = template.removeprefix("! ")
    count = 1
    while count:
        template, count = _CHOICE.subn(lambda found: fields.pick(*found[1].split(";")), template)
    return string.Template(template).substitute(fields)
