"""Functions and programs pickle. Copies of a function share code but nothing else."""

import copy
import pickle
import subprocess
import sys
import zipfile
from functools import partial
from io import BytesIO
from pathlib import Path
from types import ModuleType

import cloudpickle
import numpy as np
import pytest
from dask.tokenize import tokenize
from numpy.testing import assert_array_equal

import downhaul as dh

X = np.array([1.0, 2.0, 3.0])


def cube(x):
    return np.sum(x**3)


@dh.jit
def named(x):
    return x + 1


@dh.jit(dynamic=True)
@dh.vmap
def stacked(x):
    return x * 2


@dh.custom_vjp
def steep(x):
    return x.sum()


steep.defvjp(lambda x: (steep(x), x), lambda x, cotangent: (x * cotangent * 7,))


class Scaler:
    def __init__(self):
        self.scale = X.copy()

    @dh.jit
    def apply(self, x):
        return x * self.scale


def counts():
    return np.array([dh.stats()[name] for name in ("traces", "compiles")])


def copy_of(value, pickler=cloudpickle):
    return pickle.loads(pickler.dumps(value))


def in_a_script(source):
    """Its functions cannot be imported, as those of `__main__` cannot."""
    namespace = {"__name__": "unimportable", "np": np, "dh": dh}
    exec(source, namespace)
    return namespace


CALLABLES = {
    "jit": dh.jit(cube),
    "static": partial(dh.jit(np.roll, static_argnums=1), shift=1),
    "named": named,
    "stacked": stacked,
    "method": Scaler().apply,
    "jitted method": dh.jit(Scaler().apply),
    "grad": dh.grad(cube),
    "value_and_grad": dh.value_and_grad(cube),
    "hessian": dh.hessian(cube),
    "jacobians": dh.jacfwd(dh.jacrev(dh.jit(cube))),
    "vmap": dh.vmap(dh.grad(cube), in_axes=(0,), out_axes=-1),
    "custom_vjp": dh.grad(steep),
    "transparent": dh.grad(dh.checkpoint(dh.functionalize(cube))),
    "boundary": dh.jit(dh.boundary("inner", cube)),
}


@pytest.mark.parametrize("name", CALLABLES)
def test_copies_compute_alike_and_are_traced_once(name):
    function = CALLABLES[name]
    token, expected = tokenize(function, ensure_deterministic=True), function(X)
    np.testing.assert_equal(copy_of(function, pickle)(X), expected)
    before = counts()
    for protocol in range(2, 6):
        np.testing.assert_equal(pickle.loads(pickle.dumps(function, protocol))(X), expected)
    np.testing.assert_equal(copy_of(function)(X), expected)
    np.testing.assert_equal(copy.deepcopy(function)(X), expected)
    assert_array_equal(counts(), before)
    assert tokenize(function, ensure_deterministic=True) == token


def test_stored_pickles_still_open():
    """The file holds a pickle of `CALLABLES` from the first release that could make one."""
    stored = pickle.loads(Path(__file__).with_name("callables.pickle").read_bytes())
    assert len(stored) == 14
    for name, function in stored.items():
        np.testing.assert_equal(function(X), CALLABLES[name](X), name)


def test_what_can_be_imported_goes_by_name():
    for function in (named, stacked, steep, Scaler.apply):
        assert copy_of(function) is copy_of(function, pickle) is copy.copy(function) is function


def test_a_copy_keeps_its_names_and_options():
    twin = copy_of(copy_of(dh.jit(cube, dynamic=False, target="cuda", static_argnames="x")))
    assert (twin.__name__, twin.__module__, twin.__wrapped__) == ("cube", __name__, cube)
    assert (twin._dynamic, twin._target, twin._static) == (False, "cuda", {"x"})
    assert "dh.mul" in str(dh.trace(copy_of(dh.jit(lambda x: x * x)), X))


SCRIPT = """
SHIFT, TABLE, calls = 1.0, np.ones(3), np.zeros(1)

def helper(x, dtype=np.dtype("float32")):
    return (x * TABLE).astype(dtype)

class Layer:
    def __init__(self):
        self.bias = 5

    @dh.jit
    def __call__(self, x):
        return x + self.bias

layer = Layer()

@dh.jit
def main(x, depth=1):
    global last
    if depth:
        return main(x, depth - 1)
    calls[0] += 1
    last = x.sum()
    return layer(helper(x)) + SHIFT
"""


def test_many_copies_are_traced_once_and_keep_their_own_state():
    script, before = in_a_script(SCRIPT), counts()
    copy_of(script["main"])  # which replaces the methods of this process's own class
    for number in range(200):
        script["SHIFT"], script["TABLE"][0], script["layer"].bias = number / 2, number, -number
        twin = copy_of(script["main"])
        assert_array_equal(twin(X), X * [number, 1, 1] - number / 2)
        state = twin.__wrapped__.__globals__
        assert (state["calls"], state["last"], state["main"]) == (1, 6, twin)
    assert_array_equal(counts() - before, 1)
    assert script["calls"] == 0 and "last" not in script


@pytest.mark.parametrize(
    ("old", "new"), [("x * TABLE", "x / TABLE / 2"), ("float32", "bool"), ("x + self", "x - self")]
)
def test_a_copy_of_other_code_is_traced_again(old, new):
    for source in (SCRIPT, SCRIPT.replace(old, new)):
        script = in_a_script(source)
        expected = script["Layer"].__call__.__wrapped__(script["layer"], script["helper"](X)) + 1
        assert_array_equal(copy_of(script["main"])(X), expected)


def test_copies_that_share_globals_are_told_from_those_that_do_not():
    source = "def put(x):\n global y\n y = x * 2\ndef get():\n return y\ny = np.zeros(3)"
    first, second = in_a_script(source), in_a_script(source)
    for put, get, expected in [(first, first, 2 * X), (first, second, 0 * X)]:
        both = dh.jit(lambda x, put=put["put"], get=get["get"]: (put(x), get())[1])
        assert_array_equal(copy_of(both)(X), expected)


def test_a_module_is_not_read_through_a_copy_of_its_function():
    module = ModuleType("unimportable")
    exec("SCALE = 2\ndef scaled(x):\n return x * SCALE", vars(module))
    shared = copy_of(dh.jit(lambda x, f, module: f(x) + module.SCALE))
    twin = copy_of(module.scaled)
    twin.__globals__["SCALE"] = 10
    assert_array_equal(shared(X, module.scaled, module), X * 2 + 2)
    assert_array_equal(shared(X, twin, module), X * 10 + 2)


def test_unpickled_dtypes_need_no_new_trace():
    convert, before = dh.jit(lambda x, dtype: x.astype(dtype)), counts()
    for name in ("f4", "i2", "f4", "i2"):
        assert convert(X, copy_of(np.dtype(name))).dtype == name
    assert_array_equal(counts() - before, 2)


def test_main_goes_by_name_with_pickle_and_whole_with_cloudpickle():
    script = """if True:
        import pickle, sys, cloudpickle, downhaul as dh

        @dh.custom_vjp
        def f(x):
            return x * x

        f.defvjp(lambda x: (f(x), x), lambda x, cotangent: (10 * x * cotangent,))

        @dh.jit
        def slope(x):
            return dh.grad(f)(x)

        assert pickle.loads(pickle.dumps((f, slope))) == (f, slope)
        sys.stdout.buffer.write(cloudpickle.dumps(slope))
    """
    slope = pickle.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert (slope(2.0), slope.__qualname__) == (20.0, "slope")


def test_errors_of_a_copy_show_only_the_users_frames():
    with pytest.raises(IndexError, match=r":\d+ in <lambda>") as caught:
        copy_of(dh.jit(lambda x: x[7]))(X)
    assert [entry.name for entry in caught.traceback][1:] == ["<lambda>"]


def counting_program():
    total, weight = np.zeros(4), np.ones(3)
    head, scaled = total[:1], dh.boundary("scaled", lambda x: x * weight)

    def step(x):
        total[:3] += scaled(x)
        return head * 1

    return dh.export(step, (X,))


@pytest.mark.parametrize("duplicate", [partial(copy_of, pickler=pickle), copy.deepcopy])
def test_programs(duplicate, tmp_path):
    fresh = counting_program()
    fresh.save(tmp_path / "saved.dhp")
    replaced = counting_program().replace("scaled", lambda x: x * 10)
    for program, step in [(fresh, 1), (dh.load(tmp_path / "saved.dhp"), 1), (replaced, 10)]:
        program(X)
        twin = duplicate(program)
        results = [each(X)[0] for each in (twin, twin, program, copy.copy(program), program)]
        assert results == [step * count for count in (2, 3, 2, 3, 4)]
        assert (twin.signature, twin.submodules) == (program.signature, program.submodules)


def test_a_pickled_program_is_its_file(tmp_path):
    program = counting_program()
    program.save(tmp_path / "saved.dhp")
    load, (data,) = program.__reduce__()
    assert data == (tmp_path / "saved.dhp").read_bytes() and zipfile.is_zipfile(BytesIO(data))
    stored = b"cdownhaul.export.files\nfrom_bytes\n(" + pickle.dumps(data, 3)[2:-1] + b"tR."
    assert pickle.loads(stored)(X) == 1
    with pytest.raises(dh.FormatError, match="cannot unpickle a program: it is truncated"):
        load(data[:-100])


def test_each_copy_of_a_program_is_called_with_its_own_weights():
    weight = np.ones(3)
    program = dh.export(lambda x: x * weight, (X,))
    (stored,) = program.weights.values()
    outer, tokens = dh.jit(lambda x: program(x) + 1), set()
    for value in (1, 2, 1):
        stored[:] = value
        assert_array_equal(copy_of(outer)(X), X * value + 1)
        assert_array_equal(copy_of(dh.jacfwd(program))(X), np.eye(3) * value)
        tokens.add(tokenize(program, ensure_deterministic=True))
    assert len(tokens) == 2


def test_what_belongs_to_one_process_is_refused():
    graph = dh.trace(cube, X)
    for value, name in [(graph, "Graph"), (graph.compile(), "Executable")]:
        assert copy.copy(value) is copy.deepcopy(value) is value
        with pytest.raises(TypeError, match=f"cannot pickle an? {name}; pickle dh.jit"):
            cloudpickle.dumps(value)
    with pytest.raises(TypeError, match="cannot pickle a pullback"):
        pickle.dumps(dh.vjp(cube, X)[1])
