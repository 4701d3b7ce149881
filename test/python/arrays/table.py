"""The programs to compare with eager, in groups that are each compiled as one function."""

from pathlib import Path

import numpy as np

from downhaul.numpy import registry


def _each(names, *forms):
    return [form.replace("F", name) for name in names.split() for form in forms]


_MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh
    tanh arcsinh arccosh arctanh fabs rint deg2rad radians rad2deg degrees signbit modf"""
_UNARY = """negative positive conjugate absolute square sign floor ceil trunc isnan isinf isfinite
    logical_not"""
_BINARY = """add subtract multiply divide floor_divide remainder fmod divmod maximum minimum equal
    not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"""
_BINARY_MATH = "arctan2 copysign hypot logaddexp logaddexp2 heaviside float_power"
_BITWISE = "bitwise_and bitwise_or bitwise_xor left_shift right_shift"

GROUPS = {
    "math": _each(_MATH, "np.F(f64), np.F(f32)"),
    "unary": _each(_UNARY, "np.F(f32), np.F(i64)"),
    "binary": _each(_BINARY, "np.F.outer(f64, f64), np.F(i32[:, None], i32)"),
    "binary math": _each(_BINARY_MATH, "np.F.outer(f32, f32)"),
    "bitwise": _each(_BITWISE, "np.F.outer(i32, i32), np.F(i64[:, None], i64)"),
    "bools": _each(
        "add multiply maximum minimum less greater_equal bitwise_and bitwise_or bitwise_xor",
        "np.F(b1[:, None], b1)",
    ),
    "reductions": _each(
        "sum prod max min mean var std any all argmax argmin",
        "np.F(a), b.F(0), np.F(i, axis=-1, keepdims=True), np.F(permuted, 1), mask.F(1), np.F(z)",
        "np.F(nans, 1), np.F(empty, 1)",
    ),
    "ufunc reductions": _each("add multiply maximum minimum", "np.F.reduce(j)")
    + _each("logical_and logical_or bitwise_and bitwise_or", "np.F.reduce(mask, 1)"),
}


def _method_rows(ufunc):
    """`reduce`, `accumulate` and `at`, on the first kind of number that the ufunc is closed on."""
    kinds = {"d": "abs(c[:4]) + 1", "l": "abs(k[:4]) % 3", "?": "k[:4] > 0"}
    closed = [code for code in kinds if f"{code * ufunc.nin}->{code}" in ufunc.types]
    value = kinds[closed[0] if closed else "l" if ufunc is np.bitwise_count else "d"]
    name, operand = f"np.{ufunc.__name__}", ", ids % 2" if ufunc.nin == 2 else ""
    # Each repeated index would multiply the last rounding error of a large sinh by its argument.
    start = f"({value})[:, 0]" + " / 4" * (ufunc is np.sinh)
    yield f"t = {start}; {name}.at(t, ids{operand}); t"
    if closed and ufunc.nin == 2:
        # With AVX-512, NumPy's own `reduce` of these skips all but the first and last element.
        reduced = f"({value})[:, :2]" if ufunc in (np.power, np.arctan2) else value
        yield f"{name}.reduce({reduced}, 1), {name}.accumulate(({value}).T)"


GROUPS["methods of each ufunc"] = [
    row
    for key in registry.FUNCTIONS
    if type(key) is tuple and key[1] == "at"
    for row in _method_rows(key[0])
]

for _file in sorted(Path(__file__).parent.glob("*.txt")):
    for _section in _file.read_text().split("\n## ")[1:]:
        _name, *_sources = _section.strip().splitlines()
        GROUPS.setdefault(_name, []).extend(_sources)
