"""The user's code is traced however it is reached."""

import contextlib
import functools
import logging
import subprocess
import sys
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from scenarios import as_eager, assert_same, traces, vector

import downhaul as dh

GAIN = vector()


def gain(x):
    """Stale, or an error, unless this very function is rewritten."""
    return np.asarray(x) * (GAIN * 2) + np.zeros(3)


def generate(x):
    yield gain(x)
    yield from (gain(x) for _ in range(2))


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return gain(function(*args, **kwargs))

    return wrapper


@contextlib.contextmanager
def managed(x):
    yield gain(x)


class Base:
    def __init__(self, x):
        self.x = gain(x)

    def __call__(self, y, /, *rest, scale=1, **others):
        return gain(self.x + y) * scale + len(rest) + len(others)

    def __add__(self, other):
        return Base(self.x)

    def __radd__(self, other):
        return Base(self.x + other)

    def __iter__(self):
        return generate(self.x)

    def __getitem__(self, index):
        return gain(self.x[index])

    def __enter__(self):
        return gain(self.x)

    def __exit__(self, *exception):
        return False

    @classmethod
    def make(cls, x):
        return cls(gain(x))

    @staticmethod
    def static(x):
        return gain(x)


class Derived(Base):
    def __init__(self, x):
        super().__init__(x + 1)

    def __call__(self, y):
        parent = super()
        return parent.__call__(y) + super(Derived, self).__call__(y)  # noqa: UP008

    @classmethod
    def make(cls, x):
        return super().make(x)


@dataclass(frozen=True)
class Frozen:
    x: np.ndarray

    def __post_init__(self):
        object.__setattr__(self, "x", gain(self.x))


def nested(x):
    total = x

    def add():
        nonlocal total
        total = total + gain(x)

    add()
    add()
    return total


def with_statements(x):
    with managed(x) as a, Base(x) as b, np.errstate(all="ignore"):
        return a + b


def exceptions(x):
    try:
        return {}["absent"]
    except KeyError:
        return gain(x)
    finally:
        x = None


def recursive(x, depth=3):
    return recursive(gain(x), depth - 1) if depth else x


compiled = dh.jit(gain)
partial = functools.partial(Base.static)

CONSTRUCTS = {
    "lambda": lambda x: (lambda: gain(x))(),
    "nested": nested,
    "comprehensions": lambda x: sum([gain(v) for v in {k: gain(x) for k in "ab"}.values()]),
    "generators": lambda x: sum(generate(x)),
    "decorator": decorated(gain),
    "call": lambda x: Base(x)(x, 1, scale=2, other=3),
    "operators": lambda x: (Base(x) + 1).x + sum([Base(x)]).x + Base(x)[0] + sum(Base(x)),
    "super": lambda x: Derived.make(x)(x),
    "static": lambda x: Base.static(x) + partial(x),
    "dataclass": lambda x: Frozen(x).x,
    "with": with_statements,
    "exceptions": exceptions,
    "recursion": recursive,
    "map": lambda x: sum(map(gain, map(np.asarray, [x, x]))),
    "reduce": lambda x: functools.reduce(lambda a, b: gain(a) + b, [x, x]),
    "reduce by ufunc": lambda x: functools.reduce(np.add, map(np.ones, [3, 3])) * gain(x),
    "sorted": lambda x: gain(sorted([x, x[:1]], key=lambda a: np.asarray(a).size)[1]),
    "partial": lambda x: functools.partial(np.full, 3)(2.0) * gain(x),
    "jitted": lambda x: compiled(x) + dh.jit(gain)(x),
    "locals": lambda x: gain(locals()["x"]),
}


@pytest.mark.parametrize("function", CONSTRUCTS.values(), ids=CONSTRUCTS)
def test_construct(function):
    f = dh.jit(function)
    for _ in range(2):
        GAIN[:] = -GAIN + 0.5
        assert_same(f(vector()), function(vector()))


def test_jitted_function_is_inlined():
    inner = dh.jit(lambda x: x + 1)
    with traces(1):
        assert_same(dh.jit(lambda x: inner(inner(x)))(vector()), vector() + 2)


@as_eager
def test_any_callable_can_be_compiled(jit):
    model = Base(vector())
    for function in (model, model.__call__, functools.partial(model, scale=3), np.exp, Frozen):
        yield jit(function)(vector())


def test_new_closure_of_the_same_code_does_not_retrace():
    def times(w):
        return lambda x: x * w

    apply = dh.jit(lambda function, x: function(x))
    with traces(1):
        for w in (vector(), -vector()):
            assert_same(apply(times(w), vector()), vector() * w)


@as_eager
def test_isinstance_and_type(jit):
    def f(*values):
        kinds = (np.ndarray, np.floating, int, float, list, dict, tuple)
        return [(type(v), callable(v), [isinstance(v, kind) for kind in kinds]) for v in values]

    yield jit(f)(vector(), np.float32(1), 1, 1.0, True, [1], {1: 2}, (1,), Frozen(vector()))


@as_eager
def test_single_dispatch(jit):
    kind = functools.singledispatch(lambda value: "other")
    kind.register(float, lambda value: "float")
    kind.register(np.ndarray, lambda value: "array")
    yield jit(lambda *values: [kind(value) for value in values])(1, 1.0, vector())


def test_warning_names_the_users_file():
    with pytest.warns(UserWarning, match="careful") as caught:
        dh.jit(lambda: warnings.warn("careful", stacklevel=1))()
    assert caught[0].filename == __file__


def test_function_without_source():
    program = (
        "import numpy as np, downhaul as dh\n"
        "w = np.ones(2)\n"
        "f = dh.jit(lambda x: np.array([x[0], (w * 2)[1]]))\n"
        "f(w); w[1] = 4; print(f(w))"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("[1. 8.]\n", "")


def test_source_that_changed_on_disk(tmp_path):
    file, namespace = tmp_path / "edited.py", {}
    file.write_text("def f(x):\n    return x - 1\n")
    exec(compile("def f(x):\n    return x + 1\n", str(file), "exec"), namespace)
    assert_same(dh.jit(namespace["f"])(vector()), vector() + 1)


def test_prints_and_logs_once(capsys, caplog):
    logger = logging.getLogger("model")

    @dh.jit
    def f(x, step):
        print("step", step, file=sys.stdout)
        logger.warning("step %d", step)
        return x * step

    with traces(1):
        f(vector(), 1)
        f(vector(), 2)
    assert (capsys.readouterr().out, caplog.messages) == ("step 1\n", ["step 1"])
