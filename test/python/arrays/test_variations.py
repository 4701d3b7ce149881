"""Each program of the table again, with other dtypes, values, ranks and sizes.

The suite gives each function a variation in each group that uses it. To give every program eight,
run `python test_variations.py 1 9`; further arguments name the groups.
"""

import ast
import random
import re
import sys
import warnings
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from eager import Program, assert_same_metadata, leaves, run_eagerly
from samples import program
from table import GROUPS

import downhaul as dh

INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
DTYPES = [np.dtype(name) for name in f"bool {INTEGERS} float16 complex64 complex128".split()]
DTYPES += [np.dtype(ml_dtypes.bfloat16), *[np.dtype("float32"), np.dtype("float64")] * 3]
SIZES = [{}, {}, {5: 9, 7: 33}, {5: 1}, {7: 1}, {5: 0}, {7: 0, 67: 0}, {5: 2, 7: 2, 67: 130}]
# The samples whose values and shapes are arbitrary.
VARIED = {"z", "u", "v", "w", "long", "a", "b", "c", "square", "column", "cube", "empty"}
VARIED |= {"fortran", "permuted"}

# What may be refused, though eager runs it.
REFUSED = r"complex.* is not supported|must keep its length"
ERRORS = (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError, dh.UnsupportedError)


@dataclass(frozen=True)
class Variation:
    dtype: np.dtype
    sizes: dict
    has_special_values: bool
    leading_axis: int | None

    @staticmethod
    def choose(rng, source):
        # Where a transform turns infinity into NaN depends on its algorithm.
        is_special = rng.random() < 0.3 and "fft" not in source
        leading_axis = rng.choice([None] * 6 + [1, 2])
        return Variation(rng.choice(DTYPES), rng.choice(SIZES), is_special, leading_axis)

    def applied(self, name, value):
        if not isinstance(value, np.ndarray) or not value.flags.writeable or name == "strided":
            return value
        shape = tuple(self.sizes.get(size, size) for size in value.shape)
        if name not in VARIED:
            return np.resize(value, shape)
        shape = shape if self.leading_axis is None else (self.leading_axis, *shape)
        result = np.empty_like(value, self.dtype, shape=shape)
        # Small quarters, whose sums and products hardly round.
        rng = np.random.default_rng([*name.encode(), *shape])
        whole = rng.integers(0 if self.dtype.kind in "bu" else -6, 7, (2, *shape))
        if self.dtype.kind in "biu":
            result[...] = whole[0] % 2 if self.dtype.kind == "b" else whole[0]
        else:
            result[...] = (whole[0] + 1j * whole[1] if self.dtype.kind == "c" else whole[0]) / 4
        if self.has_special_values and self.dtype.kind == "f" and result.size:
            result.flat[rng.integers(result.size, size=2)] = rng.choice(
                [np.nan, np.inf, -np.inf], 2
            )
        return result


def varied(source, variation):
    original = program(source)
    return Program(
        f"# {variation}\n{source}",
        lambda: {name: variation.applied(name, x) for name, x in original.make_arguments().items()},
    )


def single_programs(group):
    """An error in one expression of a row would hide the others."""
    for row in GROUPS[group]:
        first, *others = ast.parse(row).body
        is_list = not others and isinstance(first.value, ast.Tuple)
        yield from map(ast.unparse, first.value.elts) if is_list else [row]


def assert_close(actual, wanted, precision):
    assert_same_metadata(actual, wanted)
    actual, wanted = np.asarray(actual), np.asarray(wanted)
    if wanted.dtype.kind in "biuU":
        np.testing.assert_array_equal(actual, wanted)
        return
    error = 32 * max(float(ml_dtypes.finfo(wanted.dtype).eps), precision)
    actual, wanted = actual.astype(complex), wanted.astype(complex)
    scale = abs(wanted[np.isfinite(wanted)]).max(initial=1)
    np.testing.assert_allclose(actual, wanted, rtol=error, atol=error * min(scale, 100))


def outcome(function, case):
    arguments = case.arguments()
    try:
        return arguments, run_eagerly(function, *arguments)
    except Exception as error:
        return error


def check(case, actual, wanted):
    if isinstance(wanted, Exception):
        # Of two mistakes, either may be noticed first. Some of NumPy does not know bfloat16.
        is_allowed = isinstance(wanted, TypeError) and "bfloat16" in case.source
        assert is_allowed or isinstance(actual, ERRORS), f"{actual!r} for {wanted!r}"
    elif isinstance(actual, Exception):
        assert re.search(REFUSED, str(actual)), repr(actual)
    else:
        floats = [x.dtype for x in wanted[0] if isinstance(x, np.ndarray) and x.dtype.kind in "fcV"]
        precision = max((float(ml_dtypes.finfo(each).eps) for each in floats), default=0)
        for pair in leaves(actual, wanted):
            assert_close(*pair, precision)


def one_for_each_function(sources):
    """And a few for each kind of syntax, among the programs that call nothing."""
    seen = set()
    for source in random.Random(0).sample(sources, len(sources)):
        nodes = list(ast.walk(ast.parse(source)))
        names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        features = names or {frozenset(map(type, nodes))}
        if features - seen:
            seen |= features
            yield source


def failures(sources, seed):
    for source in sources:
        if "1e+19" in source:  # a fused multiply-add shows in integers so large
            continue
        rng = random.Random(f"{seed} {source}")
        case, dynamic = varied(source, Variation.choose(rng, source)), rng.random() < 0.5
        actual = outcome(dh.jit(case.function, dynamic=dynamic), case)
        try:
            with warnings.catch_warnings(action="ignore"):
                check(case, actual, outcome(case.function, case))
        except AssertionError as error:
            yield f"{case.source}\n{dynamic=} {error}"


@pytest.mark.parametrize("group", GROUPS)
def test_matches_eager(group):
    found = list(failures(one_for_each_function(list(single_programs(group))), 0))
    assert not found, "\n\n".join(found)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        for group in sys.argv[3:] or GROUPS:
            for failure in failures(single_programs(group), seed):
                print(failure, end="\n\n", flush=True)
