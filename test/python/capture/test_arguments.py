"""Nests, layouts and overlap of arguments; identity and aliasing of results."""

import itertools
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from scenarios import as_eager, assert_same, outcome, traces, vector

import downhaul as dh

Pair = namedtuple("Pair", "first second")


@dataclass
class Layer:
    w: np.ndarray
    name: str = "layer"


@dataclass(slots=True, frozen=True)
class Slots:
    value: float


@as_eager
def test_nested_arguments_and_results(jit):
    @jit
    def f(nest, *rest, layer, **others):
        y = nest["a"][0].first * nest["a"][1][0] + rest[0] + layer.w + others["z"]
        table = OrderedDict(k=[y + 1, None, "text"]), defaultdict(list, k=y * 2), deque([1], 3)
        return Pair(y, {1: y.sum()}), Layer(-y), Slots(2.0), SimpleNamespace(y=y), table, {1, 2}

    for scale in (1, 2):
        nest = {"a": [Pair(vector() * scale, None), (3.0,)]}
        yield f(nest, vector(), layer=Layer(vector() * scale), z=scale)
        yield f(nest, vector(), z=scale, layer=Layer(vector()))


def test_other_instance_does_not_retrace():
    f = dh.jit(lambda layer, x: layer.w * x)
    with traces(1):
        for w in (vector(), -vector()):
            assert_same(f(Layer(w), vector()), w * vector())


@as_eager
def test_identity_of_results(jit):
    @jit
    def f(x, layer, items, pair):
        y, fresh = x + 1, []
        node = SimpleNamespace(y=y)
        node.me = node
        return x, np.asarray(x), layer, items, pair, y, node, fresh, fresh

    arguments = vector(), Layer(vector()), [1], (vector(), 2)
    x, same, layer, items, pair, y, node, first, second = f(*arguments)
    yield [a is b for a, b in zip((x, layer, items, pair), arguments, strict=True)]
    yield same is x, node.y is y, node.me is node, first is second, first is f(*arguments)[-1]


@as_eager
def test_aliasing_of_results(jit):
    @jit
    def f(a):
        b = a * 2
        return a[1:], a.T, a[::-1, 0], b, b[0], b.T, np.exp(a), np.exp(a), a.T + 1, a.copy()

    a = vector(6).reshape(2, 3)
    results = f(a)
    yield results, [result.strides for result in results[1:]]
    yield [np.shares_memory(*pair) for pair in itertools.combinations((a, *results), 2)]
    results[0][...] = 0
    yield a


def test_view_keeps_its_memory_alive():
    f = dh.jit(lambda x: ((y := x + 1)[1:], y[:2]))
    view = f(vector())[0]
    for _ in range(3):
        f(-vector())
    assert view.tolist() == [3, 4]


@as_eager
def test_layouts(jit):
    @jit
    def f(a):
        b = a.reshape(-1)
        b[0] = 9
        return a * 2

    for view in (lambda a: a[:2, :2].copy(), lambda a: a[:2, :2], lambda a: a[::-2, 1::2].T):
        base = vector(16).reshape(4, 4)
        yield f(view(base)), base


@as_eager
def test_read_only_argument(jit):
    def add(x):
        x += 1

    f, x = jit(add), vector()
    f(x)
    x.flags.writeable = False
    yield outcome(f, x), x, jit(lambda x: x[1:])(x).flags.writeable
    yield jit(lambda x: x * 2)(np.broadcast_to(x, (2, 3)))


WINDOWS = [
    (slice(0, 3), slice(3, 6)),
    (slice(0, 3), slice(1, 4)),
    (slice(2, 5), slice(1, 4)),
    (slice(0, 3), slice(0, 3)),
    (slice(0, 6, 2), slice(1, 6, 2)),
    (slice(3, 0, -1), slice(0, 3)),
    (slice(3, 6), slice(0, 3)),
]


@as_eager
def test_overlapping_arguments(jit):
    @jit
    def f(x, y):
        x += 1
        return y * 2, y[1:]

    for first, second in WINDOWS:
        a = vector(6)
        doubled, view = f(a[first], a[second])
        yield doubled, view, a, np.shares_memory(view, a)
    yield f(a, a), a


@as_eager
def test_argument_overlaps_captured_array(jit):
    grid = vector(9).reshape(3, 3)

    @jit
    def f(row, other):
        before = grid.sum()
        row *= 2
        grid[0, 0] = other[0] + row[0]
        return before, grid.sum(), other.sum()

    yield [f(row, grid[:, 1]) for row in (vector(), grid[0], grid[1], vector())], grid


def test_overlap_matters_only_when_written():
    f, a = dh.jit(lambda x, y: x + y), vector(6)
    with traces(1):
        for start in range(4):
            assert_same(f(a[:3], a[start : start + 3]), a[:3] + a[start : start + 3])


def test_overlap_with_another_dtype_is_refused():
    def f(x, y):
        x += 1
        return y + 1

    a = vector()
    with pytest.raises(dh.UnsupportedError, match=r"x \(float64\) and y \(int64\) overlap"):
        dh.jit(f)(a, a.view(np.int64))


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.ma.masked_array(vector()), "MaskedArray"),
        (vector().reshape(1, 3).view(np.matrix), "matrix"),
        (vector().astype(">f8"), "byte order"),
        (np.zeros(3, "f8,i1")["f0"], "unaligned"),
        (np.array(["a"]), "dtype <U1"),
        (np.array([None]), "dtype object"),
    ],
)
def test_unsupported_array_is_refused_by_name(array, reason):
    f = dh.jit(lambda data: data + data)
    f(vector())
    with pytest.raises(dh.UnsupportedError, match=f"^data .*{reason}"):
        f(array)


def unaligned(array):
    """As an array is that lies where a message from the network has brought it."""
    return np.ndarray(array.shape, array.dtype, bytearray(b"." + array.tobytes()), offset=1)


@pytest.mark.parametrize(
    ("dtype", "arch"), [("f4", None), ("c16", None), ("f8", "x86-64"), ("i2", "x86-64")]
)
def test_unaligned_arrays(dtype, arch):
    """SSE is where an aligned instruction would be chosen most readily."""

    def f(x, y):
        for i in range(1, len(y)):
            y[i, 0] += y[i - 1, 0]
        y[1:] += x[:-1]
        np.add.at(y, [0, 0], x[:2])
        return x @ x.T, np.sort(x.real), x.T + 1, x.cumsum(0), x.sum(), x[1:]

    values = np.random.randint(9, size=(300, 48)).astype(dtype)
    x, y, eager = unaligned(values), unaligned(values), values.copy()
    results = dh.trace(f, x, y).compile(arch=arch)(x, y)
    np.testing.assert_equal((results, y), (f(values, eager), eager))
    assert np.shares_memory(results[-1], x) and not results[-1].flags.aligned


def test_memory_map(tmp_path):
    array = np.memmap(tmp_path / "data", np.float64, "w+", shape=3)
    dh.jit(lambda x: x.fill(2))(array)
    assert array.tolist() == [2, 2, 2]


def test_dlpack():
    class Foreign:
        def __init__(self, array, device=1):
            self.array, self.device = array, device

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.device, 0

    f = dh.jit(lambda x: x * 2)
    with traces(1):
        for array in (vector(), -vector()):
            assert_same(f(Foreign(array)), array * 2)
    captured = Foreign(vector())
    assert_same(dh.jit(lambda x: x + captured)(vector()), vector() * 2)
    with pytest.raises(dh.UnsupportedError, match="not in the CPU's memory"):
        dh.jit(lambda x: x * 2)(Foreign(vector(), device=2))


@as_eager
def test_empty_and_zero_dimensional(jit):
    f = jit(lambda x: (x + 1, x[...], x.sum()))
    yield f(np.zeros((0, 3))), f(np.array(2.0)), jit(lambda: None)()
