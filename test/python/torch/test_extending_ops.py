"""dh.extend for PyTorch's ops, and passes in Python within a backend."""

import runpy
from pathlib import Path

import pytest
import torch
from compiling import fresh_dynamo  # noqa: F401
from torch.testing import assert_close

import downhaul as dh
from downhaul.extend import decomposition, ir, rewrite

pytestmark = pytest.mark.usefixtures("no_decompositions")

aten = torch.ops.aten
X = torch.tensor([0.5, 1.5, 2.5])


@torch.library.custom_op("extending::cube", mutates_args=())
def cube(x: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
    return torch.from_numpy(scale * x.numpy() ** 3)


cube.register_fake(lambda x, scale=2.0: torch.empty_like(x))


@torch.library.custom_op("extending::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.numpy()[...] += 1


def test_custom_ops_compile_and_differentiate():
    def f(x, count):
        bump(count)
        with torch.no_grad():
            constant = cube(x, 1.0)
        return cube(x) + torch.ops.extending.cube(x, 3.0) + constant

    with pytest.raises(dh.UnsupportedError, match=r"extending\.bump"):
        dh.jit(f)(X, torch.zeros(1))
    decomposition(cube)(lambda x, scale=2.0: scale * x**3)

    @decomposition(torch.ops.extending.bump)
    def _(x):
        x += 1

    for compiled in (dh.jit(f), torch.compile(f, backend="downhaul", fullgraph=True)):
        x, count = X.clone().requires_grad_(), torch.zeros(1)
        assert_close(result := compiled(x, count), 6 * X**3)
        assert_close(torch.autograd.grad(result.sum(), x)[0], 15 * X**2)
        assert count.item() == 1
    assert_close(dh.vmap(dh.grad(lambda x: cube(x)))(X), 6 * X**2)


def test_an_override_reaches_earlier_code_and_all_forms_of_the_op():
    def f(x):
        return torch.tanh(x), (x * 1).tanh_(), torch.tanh(x, out=torch.empty(3))

    functions = dh.jit(f), torch.compile(f, backend="downhaul", fullgraph=True)
    for compiled in functions:
        assert_close(compiled(X), (X.tanh(),) * 3)
    decomposition(aten.tanh)(lambda x: -torch.tanh(x))
    for compiled in functions:
        assert_close(compiled(X), (-X.tanh(),) * 3)

    table = {aten.tanh.default: torch.sin}
    backend = dh.aot_autograd(fw_compiler=lambda graph, _: graph.compile(), decompositions=table)
    assert_close(torch.compile(lambda x: x.tanh(), backend=backend)(X), X.sin())


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: None, r"gives \(None\), where the op gives \(float32\[3\]\)"),
        (lambda x: x[:2], r"gives \(float32\[2\]\), where"),
        (lambda x: (x, x), r"gives \(float32\[3\], float32\[3\]\), where"),
    ],
)
def test_a_wrong_decomposition_is_an_error(wrong, message):
    decomposition(cube)(wrong)
    with pytest.raises(
        TypeError, match=f"(?s)extending.cube.default {message}.*test_extending_ops"
    ):
        dh.trace(lambda x: cube(x), X)


def test_what_cannot_be_a_target():
    for function in (torch.tanh, torch.nn.functional.gelu, torch.Tensor.tanh):
        with pytest.raises(TypeError, match=r"is for an op such as torch\.ops\.aten"):
            decomposition(function)
    with pytest.raises(ValueError, match=r"writes aten\.square\.default with other ops"):
        decomposition(aten.square)


def test_a_pass_in_a_backend_sees_both_graphs():
    @rewrite("dh.cos")
    def drop_cos(op):
        return op.operands[0]

    @rewrite("dh.sin")
    def sin_to_exp(op):
        return ir.Operation.create("dh.exp", [op.result.type], list(op.operands)).result

    def compiler(graph, example_inputs):
        return graph.run_passes(drop_cos, sin_to_exp).compile()

    x = X.clone().requires_grad_()
    result = torch.compile(lambda x: x.sin(), backend=dh.aot_autograd(fw_compiler=compiler))(x)
    assert_close(result, X.exp())
    assert_close(torch.autograd.grad(result.sum(), x)[0], X)


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples/extending/decompositions.py"))[
        "main"
    ]()
    assert capsys.readouterr().out.startswith("entropy 1.0397, with gradient [-0.3069")
