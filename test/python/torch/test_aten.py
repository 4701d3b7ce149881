"""What OpInfo's float32 samples leave out: other dtypes, kinks and ties, errors, symbolic sizes."""

import math
import subprocess
import sys
from pathlib import Path

import mpmath
import pytest
import torch

import downhaul as dh
from downhaul.torch import registry
from downhaul.torch.recording import dispatch, schemas, special_ops, views  # noqa: F401

HERE = Path(__file__).parent
INF, NAN = math.inf, math.nan
NAMES = {"torch": torch, "aten": torch.ops.aten, "INF": INF}


def operands(rows=3):
    generator = torch.Generator().manual_seed(0)
    x, y = (torch.randn(rows, 4, generator=generator) for _ in range(2))
    i = torch.randint(-9, 10, (rows, 4), generator=generator)
    return {
        "x": x,
        "y": y,
        "i": i,
        "j": torch.where(i.flip(1) == 0, 3, i.flip(1)).int(),
        "u": (i * 29).to(torch.uint8),
        "b": x > 0,
        "h": x.half(),
        "g": y.bfloat16(),
        "d": x.double() * 4,
        "z": torch.complex(x, y),
        "k": i.abs() % 3,
        "s": torch.tensor([[0, -0.0, INF, -INF], [NAN, 1, -1, 0.5], [2, 2, NAN, -3]]),
        "t": torch.tensor([[1.0, 1, 0, -1], [0, 0, 0, 0], [2, -2, 2, 0.5]]),
    }


def section(name):
    text = (HERE / "aten.txt").read_text().partition(f"## {name}\n")[2].partition("\n## ")[0]
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def to_function(expression):
    return eval(f"lambda {', '.join(operands())}: ({expression})", NAMES)


def assert_all_close(expressions, got, expected, **tolerances):
    faults = []
    for expression, ours, theirs in zip(expressions, got, expected, strict=True):
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerances)
        except AssertionError as error:
            faults.append(f"{expression}\n{ours}\n{theirs}\n{error}")
    assert expressions and not faults, "\n\n".join(faults)


def all_of(expressions):
    functions = [to_function(each) for each in expressions]
    return lambda given: [function(**given) for function in functions]


@pytest.mark.filterwarnings("ignore:var.*degrees of freedom")
@pytest.mark.parametrize(
    "name", ["integers", "halves", "complex", "special values", "doubles", "backward ops"]
)
def test_values_match_eager(name):
    everything = all_of(section(name))
    tolerances = {"rtol": 1e-11, "atol": 1e-13} if name == "doubles" else {}
    got = dh.jit(everything)(operands())
    assert_all_close(section(name), got, everything(operands()), **tolerances)


def test_waves_are_exact_in_double_precision():
    """Eager's are good to only five digits."""
    x = torch.linspace(0.01, 30, 61, dtype=torch.float64)
    special = torch.special
    got = dh.jit(lambda x: [special.airy_ai(x - 20), special.bessel_j0(x), special.bessel_y1(x)])(x)
    exact = [
        [mpmath.airyai(t - 20), mpmath.besselj(0, t), mpmath.bessely(1, t)] for t in x.tolist()
    ]
    exact = torch.tensor([list(map(float, row)) for row in exact], dtype=x.dtype)
    torch.testing.assert_close(torch.stack(got, 1), exact, rtol=1e-11, atol=0)


def test_every_core_op_is_known():
    names = [name[6:] for name in torch._C._dispatch_get_all_op_names() if name[:6] == "aten::"]
    parts = [name.partition(".") for name in names]
    ops = [getattr(getattr(torch.ops.aten, name), kind or "default") for name, _, kind in parts]
    core = [op for op in ops if torch.Tag.core in op.tags]
    known = {*registry.DECOMPOSITIONS, *registry.COMPOSITES, *views.VIEWS, *special_ops.QUERIES}
    rest = [op for op in core if not (special_ops.lookup(op) or schemas.is_composite(op))]
    assert len(core) > 150
    assert [op for op in rest if op not in known and schemas.functional(op) not in known] == []


def test_one_trace_serves_all_sizes():
    expressions = section("symbolic sizes")
    everything = all_of(expressions)
    compiled = dh.jit(everything, dynamic=True)
    for rows in (5, 7, 6):
        assert_all_close(expressions, compiled(operands(rows)), everything(operands(rows)))
    assert len(compiled._programs) == 1


def test_gradients_at_kinks_and_ties_are_eagers():
    expressions = section("kinks")

    def weighted(function):
        def loss(t, others):
            result = function(**others | {"t": t}).flatten()
            return (result * torch.arange(1, result.numel() + 1)).sum()

        return loss

    losses, given = [weighted(to_function(each)) for each in expressions], operands()
    got = dh.jit(lambda given: [dh.grad(loss)(given["t"], given) for loss in losses])(given)
    expected = [torch.func.grad(loss)(given["t"], given) for loss in losses]
    assert_all_close(expressions, got, expected)


@pytest.mark.parametrize("expression", section("errors"))
def test_bad_data_raises_eagers_error(expression):
    function = to_function(expression)
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(**operands())
    with pytest.raises(eager.type) as ours:
        dh.jit(function)(**operands())
    assert ours.type is eager.type


def test_draws_follow_their_distributions():
    count = 20_000

    def draws(x):
        return {
            (0.5, 1 / 12): torch.rand_like(x),
            (0.498, 1 / 12): torch.rand(count, dtype=torch.bfloat16),
            (0, 1): torch.randn_like(x),
            (3, 4): x.clone().normal_(3, 2),
            (1, 3): x.clone().uniform_(-2, 4),
            (0.25, 1 / 16): x.clone().exponential_(4),
            (4, 12): x.clone().geometric_(0.25),
            (0.3, 0.21): torch.bernoulli(x + 0.3),
            (0.6, 0.24): x.clone().bernoulli_(0.6),
            (2, 2): torch.randint(0, 5, (count,)),
            (1.5, 0.75): torch.multinomial(torch.tensor([1.0, 0, 3]), count, replacement=True),
        }, torch.randperm(50)

    torch.manual_seed(0)
    samples, permutation = dh.jit(draws)(torch.zeros(count))
    for (mean, variance), sample in samples.items():
        assert abs(sample.double().mean() - mean) < 5 * math.sqrt(variance / count)
        assert sample.double().var() == pytest.approx(variance, rel=0.1)
    assert sorted(permutation.tolist()) == list(range(50)) != permutation.tolist()


def test_a_sample_of_opinfo_passes():
    command = [sys.executable, HERE / "opinfo.py", "--shard", "31/40", "--samples", "2"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
