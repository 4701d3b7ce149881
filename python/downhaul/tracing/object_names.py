"""The names by which a graph, which is plain data, refers to files and to exception classes."""

import secrets
import sys
from typing import Any
from weakref import WeakValueDictionary

from downhaul.errors import ERRORS, UnsupportedError

STANDARD_STREAMS = ("stdout", "stderr")

# The guards of compiled code keep these alive.
_files: WeakValueDictionary[str, Any] = WeakValueDictionary()
_classes: WeakValueDictionary[str, type[BaseException]] = WeakValueDictionary()


def name_of_stream(file: Any) -> str:
    if file is None:
        return "stdout"
    for name in STANDARD_STREAMS:
        if file is getattr(sys, name):
            return name
    # No other process may take it for a file of its own.
    name = f"file {secrets.token_hex(8)}"
    _files[name] = file
    return name


def find_stream(name: str) -> Any:
    if name in STANDARD_STREAMS:
        return getattr(sys, name)
    if name not in _files:
        raise UnsupportedError("this code prints to a file that only its trace could reach")
    return _files[name]


def name_of_class(kind: type[BaseException]) -> str:
    """`module:name`, and a number if this process has several classes of that name."""
    name = plain = f"{kind.__module__}:{kind.__qualname__}"
    count = 1
    while _classes.setdefault(name, kind) is not kind:
        count += 1
        name = f"{plain} {count}"
    return name


def find_class(name: str, base_name: str) -> type[BaseException]:
    """A saved program may name any module, which is not imported for it: the base must then do."""
    module, _, path = name.partition(" ")[0].partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    candidates = _classes.get(name), found, ERRORS.get(base_name), RuntimeError
    return next(x for x in candidates if isinstance(x, type) and issubclass(x, BaseException))


def known_base(kind: type[BaseException]) -> type[BaseException]:
    """The nearest base that any process knows by its name."""
    return next(base for base in kind.__mro__ if ERRORS.get(base.__name__) is base)
