"""Compares compiled programs with eager NumPy in all that a caller can see."""

import ast
import warnings
from functools import cache
from itertools import combinations

import ml_dtypes
import numpy as np

import downhaul as dh


@cache
def definition(source, *parameters):
    """Tests share the code of a program, so that the tracer rewrites it only once."""
    *statements, last = ast.parse(source).body
    lines = [*map(ast.unparse, statements), f"return {ast.unparse(last)}"]
    body = "\n".join(lines).replace("\n", "\n    ")
    return compile(f"def program({', '.join(parameters)}):\n    {body}", "<string>", "exec")


class Program:
    """Statements that end in an expression. Their free names are arguments."""

    def __init__(self, source, make_arguments):
        self.source = source
        self.make_arguments = make_arguments
        namespace = {"np": np}
        exec(definition(source, *make_arguments()), namespace)
        self.function = namespace["program"]

    def arguments(self):
        return tuple(self.make_arguments().values())


def run_eagerly(function, *arguments):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def assert_programs_match(programs, dynamic=False, target="cpu", **tolerance):
    """Compiles the programs as one function, which is quicker than one by one."""
    functions = tuple(program.function for program in programs)

    @dh.jit(dynamic=dynamic, target=target)
    def run_all(arguments):
        return [function(*own) for function, own in zip(functions, arguments, strict=True)]

    # The second call meets the first one's guards, and the memory that it left behind.
    for _ in range(2):
        arguments = tuple(program.arguments() for program in programs)
        failures = []
        for program, own, result in zip(programs, arguments, run_all(arguments), strict=True):
            reference = program.arguments()
            expected = run_eagerly(program.function, *reference)
            try:
                assert_same_call(result, own, expected, reference, **tolerance)
            except AssertionError as error:
                failures.append(f"{program.source}\n{error}")
        assert not failures, "\n\n".join(failures)


def assert_matches_eager(function, make_arguments, compiled=None):
    own, reference = make_arguments(), make_arguments()
    result = (compiled or dh.jit(function))(*own)
    assert_same_call(result, own, run_eagerly(function, *reference), reference)


def assert_same_call(result, arguments, expected, reference, **tolerance):
    pairs = list(leaves((arguments, result), (reference, expected)))
    for actual, wanted in pairs:
        assert_same_metadata(actual, wanted)
        assert_same_values(actual, wanted, **tolerance)
    for actual, wanted in leaves(arguments, reference):
        if isinstance(wanted, np.ndarray) and wanted.base is not None:
            assert_same_values(actual.base, wanted.base, **tolerance)

    arrays = [pair for pair in pairs if isinstance(pair[1], np.ndarray)]
    for (a, wanted_a), (b, wanted_b) in combinations(arrays, 2):
        assert (a is b) == (wanted_a is wanted_b), "identity differs"
        shared = np.shares_memory(wanted_a, wanted_b)
        assert np.shares_memory(a, b) == shared, f"eager's arrays share memory: {shared}"
        assert not shared or _distance(a, b) == _distance(wanted_a, wanted_b), "offset differs"


def assert_same_metadata(actual, wanted):
    assert actual.__class__ is wanted.__class__, f"{actual.__class__} for {wanted.__class__}"
    if isinstance(wanted, np.ndarray):
        ours, theirs = _metadata(actual), _metadata(wanted)
        assert ours == theirs, f"{ours} for {theirs}"


def assert_same_values(actual, wanted, exact=False):
    """`exact` is for small whole numbers, whose sums round nowhere but may give either zero."""
    actual, wanted = np.asarray(actual), np.asarray(wanted)
    if exact or wanted.dtype.kind not in "fcV":
        np.testing.assert_array_equal(actual, wanted)
        return
    error = (2 if wanted.itemsize == 2 else 16) * float(ml_dtypes.finfo(wanted.dtype).eps)
    if wanted.dtype.kind == "c":
        # The error of each part is relative to the whole.
        np.testing.assert_allclose(actual, wanted, rtol=error, atol=error)
        return
    actual, wanted = actual.astype(float), wanted.astype(float)
    np.testing.assert_allclose(actual, wanted, rtol=error, atol=error)
    zeros = (actual == 0) & (wanted == 0)
    assert (np.signbit(actual) == np.signbit(wanted))[zeros].all(), "the sign of a zero differs"


def _metadata(array):
    strides = [s for s, n in zip(array.strides, array.shape, strict=True) if n > 1 and array.size]
    with warnings.catch_warnings(action="ignore"):
        return array.dtype, array.shape, strides, array.flags.writeable


def _distance(a, b):
    return a.ctypes.data - b.ctypes.data


def leaves(actual, wanted):
    if isinstance(wanted, list | tuple):
        assert type(actual) is type(wanted) and len(actual) == len(wanted), f"{actual} for {wanted}"
        for pair in zip(actual, wanted, strict=True):
            yield from leaves(*pair)
    else:
        yield actual, wanted
