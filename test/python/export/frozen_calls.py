"""The calls that are made of each frozen program, and what is noted of them."""

import io
from collections import namedtuple
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

import downhaul as dh

FOLDER = Path(__file__).with_name("frozen")

Span = namedtuple("Span", "low high")


def ramp(*shape, dtype=np.float64):
    """Distinct numbers between 0 and 1, in no order."""
    count = np.prod(shape, dtype=int)
    return ((np.arange(count) * 7 % 23 + 1) / 25).reshape(shape).astype(dtype)


def nested(rows, count, scale):
    options = {"span": Span(ramp(rows), np.float32(2)), 1: [None, 'é/"', b"\0", 2j, np.dtype("f4")]}
    return (ramp(rows, 3), count, options), {"scale": scale, "key": slice(1, 2)}


# The first call of each is the example. These stay as they are, like the files.
CALLS = {
    "elementwise": lambda: [((ramp(4), ramp(5)[1:].copy(), np.array([12, -7, 30, 5])), {})],
    "indexing": lambda: [
        ((ramp(3, 4), np.array(index)), {}) for index in ([2, 0, 2], [1, -1, 0], [0, 5, 1])
    ],
    "control": lambda: [((ramp(5) * gain,), {}) for gain in (1, -1, 100, -100)],
    "transforms": lambda: [((ramp(2, 3),), {})],
    "untraced_ops": lambda: [((ramp(4),), {})],
    "weights": lambda: [((), {}), ((), {})],
    "nests": lambda: [nested(4, 3, 0.5), nested(6, 5, 4.0)],
    "module": lambda: [((ramp(rows, 3, dtype=np.float32),), {}) for rows in (2, 3)],
}


def observe(function, name):
    """All that the calls return, raise, print and leave in their arguments, as named arrays."""
    dh.random.seed(0)
    seen = {}
    for index, (args, kwargs) in enumerate(CALLS[name]()):
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            try:
                result = function(*args, **kwargs)
                arrays = [each for each in args if isinstance(each, np.ndarray)]
                seen |= _flattened({"result": result, "arguments": arrays}, f"call {index}")
            except (IndexError, ValueError) as error:
                seen[f"call {index} raises"] = np.array(str(error).splitlines()[0])
        seen[f"call {index} prints"] = np.array([out.getvalue(), err.getvalue()])
    return seen


def _flattened(value, path):
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif isinstance(value, tuple | list):
        value = dict(enumerate(value))
    elif hasattr(value, "__dict__") and not isinstance(value, dict):
        value = vars(value)
    if isinstance(value, dict):
        parts = (_flattened(each, f"{path}.{key}") for key, each in value.items())
        return {name: array for part in parts for name, array in part.items()}
    if not isinstance(value, np.ndarray | np.generic | int | float | complex):
        return {path: np.array(repr(value))}
    array = np.array(value)
    # An .npz file cannot hold bfloat16.
    stored = array.astype(np.float32) if array.dtype.kind == "V" else array
    return {f"{path} is {type(value).__name__} of {array.dtype}": stored}
