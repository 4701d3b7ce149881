"""Compares a compiled function with the plain one, and reads what became of its loops."""

import copy
import re
from contextlib import contextmanager
from unittest import mock

import numpy as np

import downhaul as dh


def vector(size=20, dtype=float):
    return ((np.arange(size) * 7) % 11 - 3).astype(dtype)


@contextmanager
def verdicts():
    """A list of what the log says of each loop, in the order of their lines."""
    found = []
    with mock.patch("downhaul.flow.decisions.log") as log:
        yield found
    lines = (re.match(r"the loop at .*?:(\d+) is (.*)", x.args[0]) for x in log.call_args_list)
    found += (text for _, text in sorted({int(x[1]): x[2] for x in lines}.items()))


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        return function(*arguments), arguments
    except dh.Error:
        raise
    except Exception as error:
        return type(error)


def assert_same(found, wanted, is_exact):
    if isinstance(wanted, list | tuple):
        assert (type(found), len(found)) == (type(wanted), len(wanted))
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair, is_exact)
    elif isinstance(wanted, dict):
        assert_same([*found.items()], [*wanted.items()], is_exact)
    elif isinstance(wanted, np.ndarray | np.inexact | float | complex):
        assert np.shape(found) == np.shape(wanted)
        np.testing.assert_allclose(found, wanted, rtol=1e-6)
    elif hasattr(wanted, "__dict__") and not callable(wanted):
        assert_same(vars(found), vars(wanted), is_exact)
    else:
        assert found == wanted
    if is_exact:
        assert (type(found), getattr(found, "dtype", 0)) == (
            type(wanted),
            getattr(wanted, "dtype", 0),
        )


def like_python(*calls, loops=None, traces=None, is_exact=True):
    """Makes a test of a function. `loops` holds a pattern for the verdict on each of its loops."""

    def decorate(function):
        def test():
            compiled, before = dh.jit(function), dh.stats()["traces"]
            with verdicts() as found:
                for call in calls or [(vector(),)]:
                    assert_same(outcome(compiled, call), outcome(function, call), is_exact)
            assert traces in (None, dh.stats()["traces"] - before)
            if loops is not None:
                assert len(found) == len(loops), found
                assert all(map(re.search, loops, found)), found

        return test

    return decorate
