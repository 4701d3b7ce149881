"""The arguments that the rows of the comparison with eager can name."""

import ast
import zlib

import numpy as np
from eager import Program
from ml_dtypes import bfloat16

INF, NAN = np.inf, np.nan
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-3, 40.0, INF, -INF, NAN, 7.25]
INTEGERS = [0, 1, -1, 2, -3, 7, -7, 31, 64, 2**31 - 1, -(2**31)]


def _normal(*shape, dtype=np.float64):
    return lambda rng: rng.normal(size=shape).astype(dtype)


def _whole(*shape, dtype=np.int64):
    return lambda rng: rng.integers(-9, 10, shape).astype(dtype)


def _complex(*shape, dtype=np.complex128):
    return lambda rng: np.array(rng.normal(size=shape) + 1j * rng.normal(size=shape), dtype)


def _given(values, dtype=None):
    return lambda rng: np.array(values, dtype)


def _read_only(array):
    array.flags.writeable = False
    return array


SAMPLES = {
    # Floats, by shape.
    "z": _normal(),
    "u": _normal(5),
    "v": _normal(7),
    "w": _normal(7, dtype=np.float32),
    "long": _normal(67),
    "a": _normal(5, 7),
    "b": _normal(5, 7, dtype=np.float32),
    "c": _normal(7, 3),
    "square": _normal(5, 5),
    "column": _normal(5, 1),
    "cube": _normal(3, 4, 5),
    "empty": _normal(0, 3),
    # Other layouts.
    "fortran": lambda rng: rng.normal(size=(7, 5)).T,
    "strided": lambda rng: rng.normal(size=(11, 16))[9::-2, 1:15:2],
    "permuted": lambda rng: rng.normal(size=(4, 5, 3)).transpose(2, 0, 1),
    "stretched": lambda rng: np.broadcast_to(rng.normal(size=7), (5, 7)),
    "frozen": lambda rng: _read_only(rng.normal(size=7)),
    # Integers and bools.
    "i": _whole(5, 7, dtype=np.int32),
    "j": _whole(5, 7),
    "k": _whole(7, 3, dtype=np.int32),
    "mask": lambda rng: rng.random((5, 7)) < 0.5,
    "flags": _given([True, False, False, True, True]),
    "i8": _given([0, 1, -1, 2, -3, 7, 8, 100, 127, -128], np.int8),
    "i16": _whole(5, 7, dtype=np.int16),
    "u8": _given([0, 1, 2, 7, 8, 100, 128, 200, 255], np.uint8),
    "u16": _whole(5, 7, dtype=np.uint16),
    "u32": _whole(5, 7, dtype=np.uint32),
    "u64": _given([0, 1, 2, 7, 64, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1], np.uint64),
    # Halves and complex numbers.
    "half": _normal(5, 7, dtype=np.float16),
    "brain": _normal(5, 7, dtype=bfloat16),
    "ca": _complex(5, 7),
    "cb": _complex(5, 7, dtype=np.complex64),
    "cv": _complex(7),
    "cz": _complex(),
    "cstrided": lambda rng: _complex(16, 11)(rng).T[9::-2, 1:15:2],
    "cties": _given([[1 + 2j, 1 + 3j, 1 - 1j, 0.5 + 9j], [2, complex(3, NAN), NAN, 9]]),
    # Indices into an axis of size 4 or more.
    "ids": _given([2, -1, 0, 2, -4, 3]),
    "ids32": _given([[1, 0, -2], [3, 3, 1]], np.int32),
    "no_ids": _given([], np.int64),
    "id0": _given(-2),
    # Special values. A column beside a row gives every pair.
    "f64": _given(SPECIAL),
    "f32": _given(SPECIAL, np.float32),
    "f16": _given(SPECIAL, np.float16),
    "i64": _given([*INTEGERS, 2**63 - 1, -(2**63)]),
    "i32": _given(INTEGERS, np.int32),
    "b1": _given([False, True]),
    "nans": _given([[1, NAN, 3, NAN], [2, 5, 5, -INF], [-INF, -INF, -INF, -INF]]),
    # Scalars, all run-time values.
    "n": lambda rng: 2,
    "minus": lambda rng: -3,
    "x": lambda rng: 0.75,
    "unit": lambda rng: 0.6 - 0.8j,
    "csingle": lambda rng: np.complex64(1.5 + 2j),
    "bscalar": lambda rng: bfloat16(1.5),
    "octet": lambda rng: np.uint8(200),
    "yes": lambda rng: True,
    "single": lambda rng: np.float32(1.5),
    "count": lambda rng: np.int64(3),
}


def program(source):
    nodes = ast.walk(ast.parse(source))
    names = sorted({node.id for node in nodes if isinstance(node, ast.Name)} & SAMPLES.keys())

    def make_arguments():
        return {
            name: SAMPLES[name](np.random.default_rng(zlib.crc32(name.encode()))) for name in names
        }

    return Program(source, make_arguments)
