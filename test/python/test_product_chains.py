"""Products with their epilogues, chains, packed weights and folded operands.

Whole numbers make every order of summation give exactly NumPy's result.
"""

import itertools
import re

import numpy as np
import pytest
from mlir_runner import compile_text
from numpy.lib.stride_tricks import sliding_window_view
from saved import host_has

import downhaul as dh
from downhaul._mlir import ir
from downhaul.libraries import loader
from downhaul.tracing.builder import context


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


pytestmark = pytest.mark.usefixtures("three_threads")


def check(function, *cases, dynamic=False):
    """Gives the kernels that the first case compiles to."""
    compiled = dh.trace(function, *cases[0], dynamic=dynamic).compile()
    for case in cases:
        ours, theirs = ([each.copy("K") for each in case] for _ in range(2))
        results = [*compiled(*ours), *ours], [*function(*theirs), *theirs]
        for got, want in zip(*results, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    return compiled.stages["kernels"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_edge_with_and_without_an_epilogue(dtype):
    def products(a, b, at, bt, bias):
        return a @ b, at.T @ bt.T, np.maximum(a @ bt.T + bias, 0), (at.T @ b) * a[:, :1]

    def case(m, n, k):
        shapes = (m, k), (k, n), (k, m), (n, k), (n,)
        return [whole(*shape, dtype=dtype) for shape in shapes]

    small = itertools.product([*range(2, 15), 25, 26, 31, 49], [2, 7, 8, 9, 16, 24, 41], [2, 19])
    sizes = [(11, 13, 17), *small, (50, 1100, 530), (800, 37, 1030), (200, 210, 64)]
    kernels = check(products, *itertools.starmap(case, sizes), dynamic=True)
    assert kernels.count("dhk.chain") == 2


@pytest.mark.parametrize("arch", ["x86-64-v3", "x86-64-v4"])
def test_the_inner_loops_keep_their_sums_in_registers(arch):
    graph = dh.trace(lambda a, b: (a @ a, b @ b), whole(64, 64), whole(64, 64, dtype=float))
    blocks = re.split(r"\n\.LBB", graph.compile(arch=arch).stages["asm"])
    loops = [block for block in blocks if "vfmadd" in block]
    assert len(loops) >= 12
    assert not [line for loop in loops for line in re.findall(r"mm\d+, .*\(%rsp\)", loop)]


def test_epilogues_that_move_what_they_store():
    def layers(x, w, v, u, out):
        heads = (x @ w + 1).reshape(3, 20, 4, 8).transpose(0, 2, 1, 3).copy()
        out[:, 1:-1, 2:-2] += x @ v
        return heads, (x @ u > 0) & (np.arange(33) % 2 == 0), np.pad((x @ -w) * 2, 1)

    arguments = whole(3, 20, 24), whole(24, 32), whole(24, 31), whole(24, 33), whole(3, 22, 35)
    assert check(layers, arguments).count("dhk.chain") >= 2


def test_an_operand_that_changes_before_the_epilogue():
    def update(a, b, c):
        a += a @ b
        product = c @ b
        c[:] = 0
        return (product + c,)

    check(update, (whole(70, 40), whole(40, 40), whole(60, 40)))


def mix(q, k, v):
    scores = q @ k.swapaxes(-1, -2)
    weights = np.maximum(scores - scores.max(-1, keepdims=True) + 9, 0)
    return weights @ v - weights.sum(-1, keepdims=True), weights


def heads(batch, queries, keys, depth=8):
    return whole(*batch, queries, depth), whole(*batch, keys, depth), whole(*batch, keys, 12)


def steps_in_chain(kernels):
    chains = [text.split("}")[0] for text in kernels.split("dhk.chain")[1:]]
    return max((text.count("dhk.matmul") for text in chains), default=0)


def test_attention_stores_no_scores():
    def attend(q, k, v):
        return mix(q, k, v)[:1]

    kernels = check(attend, heads((2, 3), 301, 530))
    assert steps_in_chain(kernels) == 2
    assert kernels.count("dhk.alloc") == 1

    sizes = [((2, 3), 50, 70), ((5, 2), 7, 3), ((2, 2), 203, 1100), ((3, 2), 2, 2)]
    assert steps_in_chain(check(attend, *itertools.starmap(heads, sizes), dynamic=True)) == 2


def test_chains_keep_what_is_used_later_and_stop_at_columns():
    def by_columns(q, k, v):
        scores = q @ k.T
        return ((scores - scores.max(0)) @ v, abs(q @ -k.T).T @ q)

    assert steps_in_chain(check(mix, heads((), 400, 200))) == 2
    assert steps_in_chain(check(by_columns, heads((), 300, 300))) < 2


def test_deep_products_are_cut_along_their_depth():
    def deep(a, b):
        return a.T @ b, (a[5:].T @ b[:-5]).T + 1, np.ascontiguousarray(b.T)[:, 9:] @ a[9:]

    assert check(deep, (whole(8208, 21), whole(8208, 10))).count("dhk.matmul [16, ") == 3


def test_sizes_of_zero():
    def layers(q, k, v):
        return (abs(q @ k.swapaxes(-1, -2)) @ v + 1,)

    sizes = [((2,), 5, 7), ((0,), 5, 7), ((2,), 0, 7), ((2,), 5, 0), ((2,), 5, 7, 0)]
    assert steps_in_chain(check(layers, *itertools.starmap(heads, sizes), dynamic=True)) == 2


@pytest.mark.parametrize("arch", ["x86-64", "x86-64-v4"])
def test_other_vector_widths(arch, tmp_path):
    def products(q, k, v, a, b, few):
        return *mix(q, k, v), a @ b + 1, b.T @ a.T, few @ b, a.astype(float) @ b

    arguments = *heads((2,), 200, 170), whole(31, 600), whole(600, 150), whole(7, 600)
    dh.trace(products, *arguments).compile(arch=arch).save_library(tmp_path / "products.so")
    if not host_has(arch):
        pytest.skip(f"this processor cannot run {arch}")
    np.testing.assert_equal(loader.load(tmp_path / "products.so")(*arguments), products(*arguments))


def test_rounding_does_not_depend_on_the_threads():
    layer = dh.jit(lambda q, k, v, w: (np.tanh(q @ k.T) @ v, np.tanh(w.T @ w)))
    generator = np.random.default_rng(0)
    shapes = (250, 16), (700, 16), (700, 16), (1100, 90)
    arguments = [generator.standard_normal(shape, np.float32) / 9 for shape in shapes]
    first = layer(*arguments)
    for threads in 1, 2, 7:
        dh.set_num_threads(threads)
        np.testing.assert_equal(layer(*arguments), first)


def test_windows_are_read_where_they_lie():
    def convolve(x, y, w):
        windows = sliding_window_view(x, (3, 3), (1, 2))[:, ::2].transpose(0, 1, 2, 4, 5, 3)
        stack = np.stack([y[:, tap : tap + 20 : 2] for tap in range(3)], 2)
        return windows.reshape(-1, 360) @ w, stack.reshape(-1, 15 * 3) @ w[:45], stack

    kernels = check(convolve, (whole(2, 9, 12, 40), whole(3, 22, 15), whole(360, 21)))
    assert " rows(" in kernels and " depth(" in kernels


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_packed_weights(dtype):
    x, w, v = whole(31, 600, dtype=dtype), whole(130, 600, dtype=dtype), whole(130, 64, dtype=dtype)
    graph = dh.trace(lambda x, w, v: (x @ w.T + 1) @ v, x, w, v)
    hoisted = graph.run_passes("dh-hoist-frozen{arguments=1,2 pack=true}")
    main, once = map(str, ir.Module.parse(str(hoisted), context()).body)
    packed = compile_text(once.replace("@main.once", "@main"))(w, v)
    assert [each.shape[1:] for each in packed] == [(k, 64 // x.itemsize) for k in (600, 130)]
    np.testing.assert_array_equal(compile_text(main)(x, w, v, *packed)[0], (x @ w.T + 1) @ v)
