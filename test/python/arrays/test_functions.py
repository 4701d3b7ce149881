"""Every function of the NumPy front end, against eager."""

import ast
import re
from itertools import product

import numpy as np
import pytest
from eager import assert_programs_match, run_eagerly
from samples import program
from table import GROUPS

import downhaul as dh
from downhaul.numpy import registry

DTYPES = [np.dtype(name) for name in ("bool", "int8", "uint64", "float16", "float64", "complex64")]
UFUNCS = [key for key in registry.FUNCTIONS if isinstance(key, np.ufunc) and not key.signature]


@pytest.mark.parametrize("group", GROUPS)
def test_matches_eager(group):
    assert_programs_match([program(source) for source in GROUPS[group]])


def test_every_registered_function_has_a_row():
    sources = [source for group in GROUPS.values() for source in group]
    calls = [n for s in sources for n in ast.walk(ast.parse(s)) if isinstance(n, ast.Call)]
    functions, methods = set(), {"__getitem__", "__setitem__", "__round__"}
    for callee in (call.func for call in calls if isinstance(call.func, ast.Attribute)):
        name = ast.unparse(callee)
        if not name.startswith("np.") or "(" in name:
            methods.add(callee.attr)
        elif isinstance(owner := eval(ast.unparse(callee.value)), np.ufunc):
            functions |= {owner, (owner, callee.attr)}
        else:
            functions.add(eval(name))
    functions |= {getattr(np, name) for name in re.findall(r"np\.(\w+)\[", " ".join(sources))}
    # One definition gives every binary ufunc its `outer`.
    registered = {key for key in registry.FUNCTIONS if type(key) is not tuple or key[1] != "outer"}
    assert registered - functions == set()
    assert registry.METHODS.keys() - methods == set()


def result_dtype(ufunc, *operands):
    result = ufunc(*operands)
    return (result[0] if ufunc.nout > 1 else result).dtype


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_promotion(ufunc):
    """Each mix of dtypes and Python numbers gives eager's dtype or eager's error."""
    choices = [*(np.ones(2, dtype) for dtype in DTYPES), True, 3, 2.5, 1j]
    for operands in product(choices, repeat=ufunc.nin):
        if not any(map(np.ndim, operands)):
            continue
        try:
            expected = run_eagerly(result_dtype, ufunc, *operands)
        except TypeError:
            with pytest.raises(TypeError):
                dh.trace(result_dtype, ufunc, *operands)
            continue
        assert dh.trace(ufunc, *operands).outputs[0].meta.dtype == expected, operands
