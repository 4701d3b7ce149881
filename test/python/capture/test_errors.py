"""An error names the user's line and the cause, and shows none of our frames."""

import itertools
import os
import time
import traceback

import numpy as np
import pytest
from scenarios import assert_same, vector

import downhaul as dh
from downhaul.tracing.capture import program

counter = itertools.count()


def unsupported(x):
    return np.linalg.svd(x)


def mismatch(x):
    return x + np.ones(4)


def branch(x):
    return x if x.sum() > 0 else None


def constant_index(x):
    return x[3]


def computed_index(x):
    return x[x.astype(int)]


def stateful(x):
    return x * next(counter)


def clock(x):
    return x * time.time()


def environment(x):
    return x * len(os.environ["HOME"])


def evaluated(x):
    return eval("x")


def formatted(x, template="{.shape}"):
    return template.format(x)


def defines_class(x):
    class Local: ...


def undefined(x):
    return x * absent  # noqa: F821


@pytest.mark.parametrize(
    ("function", "kind", "cause"),
    [
        (unsupported, dh.UnsupportedError, "np.linalg.svd"),
        (mismatch, dh.ShapeError, r"float64\[3\] with float64\[4\]"),
        (branch, dh.TraceError, "branch"),
        (constant_index, IndexError, "index 3 is out of bounds"),
        (computed_index, IndexError, "index 3 is out of bounds"),
        (stateful, dh.UnsupportedError, "counter is a count"),
        (clock, dh.UnsupportedError, "time.time cannot be traced"),
        (environment, dh.UnsupportedError, "environ"),
        (evaluated, dh.UnsupportedError, "eval cannot be traced"),
        (formatted, dh.UnsupportedError, "str.format"),
        (defines_class, dh.UnsupportedError, "class cannot be defined"),
        (undefined, NameError, "absent"),
    ],
)
def test_error_names_the_line(function, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        dh.jit(lambda x: function(x))(vector())
    line = function.__code__.co_firstlineno + 1
    with open(__file__) as file:
        text = file.readlines()[line - 1].strip()
    shown = "".join(traceback.format_exception_only(caught.value))
    assert f"test_errors.py:{line}" in shown
    assert text in shown
    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}


def test_call_works_after_a_run_time_error():
    f = dh.jit(lambda x, i: x[i])
    with pytest.raises(IndexError):
        f(vector(), np.array([5]))
    assert_same(f(vector(), np.array([-1])), np.array([3.0]))


def test_users_own_exception_is_unchanged():
    def f(x):
        raise RuntimeError("mine")

    with pytest.raises(RuntimeError, match=r"^mine$") as caught:
        dh.jit(f)(vector())
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][1:] == ["f"]


def test_wrong_arguments():
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'y'"):
        dh.jit(lambda x, y: x)(vector())


def test_failure_of_tracing_cannot_be_swallowed():
    def f(x):
        try:
            return branch(x)
        except Exception:
            return x * 0

    with pytest.raises(dh.TraceError, match="branch"):
        dh.jit(f)(vector())


@pytest.mark.parametrize(
    ("function", "kind"),
    [(lambda x: lambda: x, "function"), (lambda x: (row for row in x), "generator")],
)
def test_traced_value_cannot_escape(function, kind):
    with pytest.raises(dh.UnsupportedError, match=f"a {kind} that is made inside"):
        dh.jit(function)(vector())


def test_untraceable_object_may_pass_through():
    assert dh.jit(lambda value: [value])(counter)[0] is counter


def test_limits_on_nesting():
    deep = ()
    for _ in range(10_000):
        deep = (deep,)

    def cyclic():
        items = []
        items.append(items)
        return items

    for function, arguments in ((lambda nest: None, [deep]), (cyclic, [])):
        with pytest.raises(dh.UnsupportedError, match="nested more than 100 deep"):
            dh.jit(function)(*arguments)


def test_endless_recursion():
    def f(x):
        return f(x)

    with pytest.raises(RecursionError):
        dh.jit(f)(vector())
    assert_same(dh.jit(np.negative)(vector()), -vector())


def test_endless_loop_on_a_number(monkeypatch):
    def f(n):
        while n > 0:
            n += 1

    monkeypatch.setattr(program, "MAX_STEPS", 1000)
    with pytest.raises(dh.UnsupportedError, match="more than 1,000 steps"):
        dh.jit(f)(1)
