"""What is remembered to make compiling quicker must not change what is compiled."""

import numpy as np

import downhaul as dh


def test_the_kernel_of_products_is_not_shared_between_processors_or_types():
    objects = []
    for dtype, arch in (np.float32, None), (np.float32, "x86-64"), (np.float64, None):
        for size in 40, 50:
            a = np.arange(size * size, dtype=dtype).reshape(size, size) % 7
            compiled = dh.trace(np.matmul, a, a).compile(arch=arch)
            np.testing.assert_array_equal(compiled(a, a), a @ a)
            objects.append({*compiled._code.objects})
    shared = [objects[index] & objects[index + 1] for index in (0, 2, 4)]
    assert all(shared)
    assert len(set().union(*shared)) == sum(map(len, shared))


def test_ops_far_into_a_long_function_have_their_lines():
    scope = {}
    lines = [
        "def f(x):",
        *["    n = 0; n = 1; n = 2; n = 3"] * 600,
        "    y = -x",
        "    return y * y",
    ]
    exec(compile("\n".join(lines), "long.py", "exec"), scope)
    graph = dh.trace(scope["f"], np.ones(3))
    assert [node.location for node in graph.nodes] == ["long.py:602", "long.py:603"]
