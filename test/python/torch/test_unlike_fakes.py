"""Where PyTorch's fake ops differ from its kernels, compiled code follows the kernels."""

import math

import pytest
import torch
import torch.nn.functional as F
from beside_eager import assert_matches_eager, sample

import downhaul as dh


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x // y, 7 // x, x // 0.5, x.int() // y, x.div(y, rounding_mode="floor")),
        lambda x, y: (x[1::2].copysign(y[:2]), x.int().copysign(y), x.xlogy(y.abs().contiguous())),
        lambda x, y: (2**x, torch.isin(x, y), F.logsigmoid(x)),
        lambda x, y: (F.max_pool1d(x, 2), torch.max_pool1d(x, 2), torch.nn.MaxPool1d(2)(x)),
        lambda x, y: (x.half()[:1].expand_as(y) * y.half(), y.add(x[:1].expand_as(y), alpha=2)),
        lambda x, y: x.contiguous().add(y[0].expand_as(y), alpha=2),
        lambda x, y: (x[0].T[None].mT.clone()[:, [0, -1]], x[(y[0] > 0).long().T]),
        lambda x, y: x.new_ones(3, 1, 4).permute(1, 2, 0)[:, [0, -1]],
        lambda x, y: F.conv1d(x[:, :1].contiguous(), x.new_ones(2, 2, 2).mT[:, :1, :1]),
        lambda x, y: F.conv1d(z := x.new_ones(2, 3, 2)[..., 1:].mT, z.view(-1, 1, 3), padding=1),
        lambda x, y: (x > 0) ** True,
        lambda x, y: [x.contiguous()[None].permute(0, 3, 1, 2).roll(n, 2) for n in (0, 1, -1)],
        lambda x, y: x.new_ones(2, 4, 5, 3).permute(0, 3, 1, 2).roll((1, 2), (2, 3)),
        lambda x, y: x.half().new_ones(4, 5).unfold(1, 2, 1) * y.half().new_ones(2, 4).T,
        *(
            lambda x, y, op=op: (op(x[:, :1].expand_as(y), y), op(y[0, 0, 0], x[::2]))
            for op in (torch.logical_and, torch.logaddexp, torch.heaviside, torch.complex)
        ),
    ],
)
def test_layouts(function):
    assert_matches_eager(function, sample(4, 5, 3).mT * 9, sample(5, 4, 3).permute(1, 2, 0))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.mul_(0.5), "can't be cast"),
        (lambda x: x.add_(x.float()), "can't be cast"),
        (lambda x: x.sub_(1.5), "can't be cast"),
        (lambda x: x.div_(2), "can't be cast"),
        (lambda x: x.bool().add_(x), "can't be cast"),
        (lambda x: x.float().mul_(1j), "can't be cast"),
        (lambda x: torch.mul(x, 0.5, out=x), "can't be cast"),
        (lambda x: x.byte().fill_(-2.0), "overflow"),
        (lambda x: x.float().fill_(1e300), "overflow"),
        (lambda x: x.half().masked_fill(x > 1, -1e9), "overflow"),
        (lambda x: torch.full((9000,), 300, dtype=torch.int8), "overflow"),
        (lambda x: torch.full_like(x, math.nan), "overflow"),
        (lambda x: x.int().index_fill(0, x[:1], 2**40), "overflow"),
        (lambda x: F.pad(x[:0], (2, -1)), "non-negative"),
        (lambda x: True - x.float(), "Subtraction"),
        (lambda x: x.float().add(x.float(), alpha=True), "Boolean alpha"),
        (lambda x: x.short() + x.to(torch.uint32), "Promotion"),
        (lambda x: x.float().index_add(0, x.float(), x.float()), "index"),
        (lambda x: (x > 0).repeat(500).topk(2), "topk"),
        (lambda x: x.float().gcd(x.float()), "gcd"),
        (lambda x: x.float().lcm(x.float()), "lcm"),
        (lambda x: x.view(3, 1, 4)[..., :2].view(2, -1), "not compatible"),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_errors(function, message, dynamic):
    with pytest.raises(RuntimeError, match=message):
        function(torch.arange(12))
    with pytest.raises(RuntimeError, match=r"test_unlike_fakes.py:\d+"):
        dh.jit(function, dynamic=dynamic)(torch.arange(12))


@pytest.mark.parametrize(
    ("dtype", "fitting", "overflowing"),
    [
        (torch.uint8, [0.5, 3.0, 255.0], [-2.0, 256.0]),
        (torch.uint8, [2, 3, -3, -255], [256, -256]),
        (torch.int32, [2, 3, -(2**31)], [2**31]),
        (torch.float16, [0.5, 3.0, -65504.0, -math.inf], [-1e9]),
    ],
)
@pytest.mark.parametrize("is_tensor", [False, True])
def test_a_number_that_only_the_run_knows_must_fit(dtype, fitting, overflowing, is_tensor):
    def f(x, number):
        return x.masked_fill(x > 1, number)

    compiled, x = dh.jit(f), torch.arange(4).to(dtype)
    given = torch.tensor if is_tensor else lambda number: number
    for number in fitting:
        assert_matches_eager(f, x, given(number), compiled=compiled)
    for number in overflowing:
        for function in f, compiled:
            with pytest.raises(RuntimeError, match="without overflow"):
                function(x, given(number))


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_ops_python_version_raises_what_its_kernel_does(dynamic):
    with pytest.raises(RuntimeError, match="matmul"):
        dh.jit(lambda x: x[0] @ x[1], dynamic=dynamic)(torch.arange(12))


def test_pooling_has_eagers_layout_under_dynamo():
    def f(x):
        return F.max_pool1d(x, 2)

    assert_matches_eager(f, sample(4, 5, 3).mT, compiled=torch.compile(f, backend="downhaul"))


def test_no_index_selects_from_an_empty_axis():
    with pytest.raises(IndexError, match="size 0"):
        dh.jit(lambda x, ids: x[ids[0]])(torch.ones(0), torch.tensor([0]))


def test_an_empty_softmax_takes_any_dtype():
    for dtype in torch.int32, torch.complex64:
        x = torch.ones(0, 3, dtype=dtype)
        assert_matches_eager(lambda x: (x.softmax(1), x.log_softmax(0)), x)


def test_some_ops_take_any_axis_of_an_empty_vector():
    def f(x):
        return torch.cat([x, x.double()], 1), x.roll(1, 1), *x.cummax(1)

    assert_matches_eager(f, torch.ones(0))


def test_a_mask_that_picks_another_count_than_an_index_has():
    with pytest.raises(IndexError, match="cannot broadcast"):
        dh.jit(lambda x: x[x[:, 0] > 0, [0, 1]])(torch.ones(3, 2))


def test_a_scan_in_place_has_its_tensors_dtype():
    tensors = torch.ones(0, dtype=torch.bool), torch.full((9,), 99, dtype=torch.int8)
    assert_matches_eager(lambda *tensors: [x.cumsum_(0) for x in tensors], *tensors)


def test_a_power_of_float16_is_no_root():
    x = torch.tensor([-math.inf, -0.0, 4.0], dtype=torch.float16)
    assert_matches_eager(lambda x: (x**0.5, x**-0.5, x.float() ** 0.5 > 0), x)


def test_the_branch_of_a_complex_logaddexp_at_a_tie():
    x, y = torch.tensor([-1 + 0j, 2 - 3j]), torch.tensor([-1 + 4j, 2 + 3j])
    assert_matches_eager(lambda x, y: (x.logaddexp(y), y.logaddexp(x)), x, y)
