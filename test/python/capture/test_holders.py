"""Values that get to the user's code through a library's object, or the interpreter itself."""

import contextlib
import copy
import enum
import functools
import operator
from collections import namedtuple
from functools import partial, partialmethod

import numpy as np
import pytest
from scenarios import as_eager, traces, vector

import downhaul as dh


def first(values, *_):
    return values[0]


def method(self, values, *_):
    return values[0]


def _instance(**attributes):
    return type("Holder", (), {"__module__": __name__, **attributes})()


def _yielded(values):
    yield values[0]


def _entered(manager):
    with manager() as value:
        return value


def _enum_with(values):
    kind = enum.Enum("Kind", "ONE", module=__name__)
    kind.values = values
    return kind.ONE


@pytest.mark.parametrize("make", [vector, lambda: [1.0, 2.0]])
def test_bound_values_are_read_at_each_call(make):
    values = make()
    holders = [
        (_instance(__call__=partialmethod(method, values)), lambda x: x()),
        (_instance(__mul__=partial(first, values)), lambda x: x * 1),
        (_instance(get=staticmethod(partial(first, values))), lambda x: x.get()),
        (_instance(get=classmethod(partial(first, values))), lambda x: x.get()),
        (_instance(value=property(partial(first, values))), lambda x: x.value),
        (type(_instance(get=partialmethod(method, values))).get, lambda x: x(None)),
        (contextlib.contextmanager(partial(_yielded, values)), _entered),
        (functools.singledispatch(partial(first, values)), lambda x: x(0)),
        (namedtuple("Pair", "values", defaults=[values]), lambda x: first(*x())),
        (_enum_with(values), lambda x: x.values[0]),
    ]
    read = dh.jit(lambda: [use(holder) for holder, use in holders])
    assert read() == [1.0] * len(holders)
    values[0] = 5.0
    with traces(0):
        assert read() == [5.0] * len(holders)


@as_eager
def test_implementations_that_change(jit):
    holder = _instance(__mul__=lambda self, x: x * 2)
    generic = functools.singledispatch(operator.neg)
    f = jit(lambda x: (holder * x, generic(x)))
    yield f(vector())
    type(holder).__mul__ = lambda self, x: x * 3
    yield f(vector())
    generic.register(np.ndarray, lambda x: x + 1)
    yield f(vector())


@as_eager
def test_functions_that_are_equal(jit):
    one, other = (lambda: 0 for _ in range(2))
    f = jit(lambda a, b: a == b)
    yield f(one, other), f(one, one)


@as_eager
def test_ids(jit):
    a, b, x, y = _instance(), [], vector(), vector()
    twin = type(a)()
    scales, chosen = {id(a): 2, id(twin): 3}, {id(y)}
    f = jit(lambda key, x, y: (scales[id(key)], id(x) in chosen, len({id(x), id(y)})))
    yield f(a, x, y), f(twin, x, y), f(a, y, x), f(a, x, x)
    yield jit(lambda *each: [*map(id, each)])(a, b, x) == [id(a), id(b), id(x)]


def test_a_memo_of_ids_serves_new_objects():
    f = dh.jit(lambda nest: copy.deepcopy(nest)["x"] + len({id(nest), id(nest["x"])}))
    with traces(1):
        for _ in range(2):
            np.testing.assert_array_equal(f({"x": vector()}), vector() + 2)
