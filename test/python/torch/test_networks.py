"""Layers where OpInfo's samples do not reach: kinks, ties, halves, symbolic sizes and errors."""

import math
from functools import partial
from itertools import product

import pytest
import torch
from compiling import compiled, fresh_dynamo  # noqa: F401
from torch.nn import functional as F

import downhaul as dh

aten = torch.ops.aten


def results_and_gradients(function, count, arguments):
    """Each of the `count` cases gets its own copy of the arguments."""
    copies = [[x.clone().requires_grad_() for x in arguments] for _ in range(count)]
    results, generator = function(copies), torch.Generator().manual_seed(1)
    floats = [y for y in torch.utils._pytree.tree_leaves(results) if y.requires_grad]
    cotangents = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in floats]
    torch.autograd.backward(floats, cotangents)
    return [(y, [x.grad for x in own]) for y, own in zip(results, copies, strict=True)]


def assert_match(cases, *calls, dynamic=False, **tolerances):
    """Compiles the cases as one function, and compares values and gradients for each call."""

    def run_all(copies):
        return [case(*own) for case, own in zip(cases.values(), copies, strict=True)]

    function = compiled(run_all, dynamic=dynamic)
    for arguments in calls:
        actual = results_and_gradients(function, len(cases), arguments)
        expected = results_and_gradients(run_all, len(cases), arguments)
        torch.testing.assert_close(
            dict(zip(cases, actual, strict=True)),
            dict(zip(cases, expected, strict=True)),
            equal_nan=True,
            **tolerances,
        )


def test_activations_at_kinks_and_far_out():
    plain = [F.relu, F.relu6, F.leaky_relu, F.hardtanh, F.hardsigmoid, F.hardswish, F.hardshrink]
    plain += [F.softshrink, F.selu, F.gelu, F.silu, F.mish, F.softplus, F.logsigmoid]
    cases = {function.__name__: function for function in plain} | {
        "threshold": lambda x: F.threshold(x, 0.5, 7),
        "elu": partial(F.elu, alpha=2.0),
        "celu": partial(F.celu, alpha=2.0),
        "tanh gelu": partial(F.gelu, approximate="tanh"),
        "prelu": lambda x: F.prelu(x, x[5:6]),
        "huber": lambda x: F.huber_loss(x, torch.zeros_like(x), "none"),
        "l1": lambda x: F.smooth_l1_loss(x, torch.zeros_like(x), reduction="none", beta=0.0),
        "logits": lambda x: F.binary_cross_entropy_with_logits(x, torch.full_like(x, 0.2)),
        "certain": lambda x: F.binary_cross_entropy(
            F.hardsigmoid(x).detach() + (x - x.detach()), torch.full_like(x, 0.2), reduction="none"
        ),
    }
    assert_match(cases, [torch.tensor([-500, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 20, 500])])


def test_the_first_maximum_and_the_last_nan_win():
    x = torch.randint(2, (1, 3, 7, 8)).float()
    x[0, 1], x[0, 2, 2, 1:4] = -math.inf, math.nan
    pool = partial(F.max_pool2d, return_indices=True)
    cases = {
        "padded": lambda x: pool(x, 3, 2, 1, ceil_mode=True),
        "dilated": lambda x: pool(x, 3, 1, 1, dilation=2),
        "large": lambda x: pool(x, 6, 2, 3),
        "adaptive": lambda x: F.adaptive_max_pool2d(x, 3, return_indices=True),
        "bag": lambda x: F.embedding_bag(torch.tensor([[0, 4, 2], [1, 3, 5]]), x[0, 0], mode="max"),
    }
    assert_match(cases, [x])


def test_attention_gives_zeros_for_a_hidden_row():
    mask = torch.rand(5, 6) > 0.3
    mask[2] = False
    attend = F.scaled_dot_product_attention
    cases = {
        "fused": lambda q, k, v: attend(q[:, :2], k, v, mask),
        "of products": lambda q, k, v: attend(q[0, :2], k[0], v[0], mask),
        "grouped": lambda q, k, v: attend(q, k, v, mask, enable_gqa=True),
        "causal": lambda q, k, v: attend(q, k, v, is_causal=True, scale=0.7, enable_gqa=True),
    }
    assert_match(cases, [torch.randn(2, 4, 5, 8), torch.randn(2, 2, 6, 8), torch.randn(2, 2, 6, 8)])


def test_the_attention_kernels_of_a_gpu():
    q, k, v = torch.randn(2, 2, 5, 8), torch.randn(2, 2, 7, 8), torch.randn(2, 2, 7, 8)
    bias = torch.randn(2, 2, 5, 7)

    @dh.jit
    def kernels(q, k, v, bias):
        return (
            aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)[0],
            aten._scaled_dot_product_efficient_attention(q, k, v, bias, True)[:2],
            aten._scaled_dot_product_cudnn_attention(q, k, v, None, False, 0.0, True)[0],
        )

    flash, (efficient, log_sums), cudnn = kernels(q, k, v, bias)
    attend = partial(F.scaled_dot_product_attention, q, k, v)
    torch.testing.assert_close(flash, attend(torch.ones(5, 7, dtype=torch.bool).tril(2)))
    torch.testing.assert_close(efficient, attend(bias))
    torch.testing.assert_close(log_sums[..., :5], (q @ k.mT / 8**0.5 + bias).logsumexp(-1))
    torch.testing.assert_close(cudnn, attend(is_causal=True))


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
@torch.no_grad()
def test_the_fused_encoder_layer(options):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **options).eval()
    own, is_padding = layer.self_attn, torch.arange(5) >= torch.tensor([[3], [5]])
    weights = own.in_proj_weight, own.in_proj_bias, own.out_proj.weight, own.out_proj.bias

    def encode(x):
        causal = torch.full((5, 5), -math.inf).triu(1)
        attended = torch._native_multi_head_attention(x, x, x, 8, 2, *weights)
        return layer(x), layer(x, causal), layer(x, src_key_padding_mask=is_padding), attended

    x = torch.randn(2, 5, 8)
    torch.testing.assert_close(compiled(encode)(x), encode(x))


def test_resizing_by_factors_that_round_to_whole_ones():
    def resize(*images):
        modes = "nearest", "nearest-exact", "bilinear", "bicubic"
        cases = product(images, modes, [1.1, 2.1])
        return [F.interpolate(x, scale_factor=(factor, 1), mode=mode) for x, mode, factor in cases]

    images = torch.randn(1, 1, 9, 3), torch.randn(1, 1, 9, 130)
    torch.testing.assert_close(dh.jit(resize)(*images), resize(*images))


def test_convolutions_with_channels_last_inside():
    def whole(*shape):
        return torch.randint(-2, 3, shape).float()

    def convolve(x, wide, narrow, line, cube, deep):
        y = F.conv2d(x, wide, padding=1).relu()
        return (
            y,
            F.conv2d(
                F.max_pool2d(y, 2, 1, 1), wide[:17], stride=2, padding=(2, 0), dilation=(1, 2)
            ),
            F.conv2d(torch.cat([x, y], 1)[:, 5:45], narrow, stride=(1, 3), groups=4),
            F.conv2d(y, wide[:, :1], padding=1, groups=40),
            F.conv2d(y, wide[..., :1, :1], stride=2),
            F.conv1d(x[:, :3, 0], line, padding=2),
            F.conv3d(cube, deep, padding=(0, 1, 1)),
        )

    def total(x, wide):
        return F.conv2d(x, wide, stride=2, padding=1).square().sum()

    x, wide = whole(2, 40, 9, 11), whole(40, 40, 3, 3)
    rest = whole(32, 10, 2, 3), whole(9, 3, 5), whole(1, 8, 4, 5, 6), whole(8, 8, 2, 3, 3)
    exactly = {"rtol": 0, "atol": 0}
    torch.testing.assert_close(
        dh.jit(convolve)(x, wide, *rest), convolve(x, wide, *rest), **exactly
    )
    gradients = dh.grad(total, (0, 1))(x, wide), torch.func.grad(total, (0, 1))(x, wide)
    torch.testing.assert_close(*gradients, **exactly)


def test_backward_ops():
    x, weight = torch.randn(2, 4, 7, 6), torch.randn(6, 2, 3, 2)
    gain, mean, factor = torch.randn(4), torch.randn(2, 2), torch.rand(2, 2)
    sliding, every = ([2, 1], [1, 0], [1, 2], False, [0, 0], 2), [True] * 3

    def backward_ops(x, weight, ct):
        rows = x[..., :1], x[..., 1:2]
        return (
            aten.convolution_backward(ct, x, weight, [6], *sliding, every),
            aten.convolution_backward(ct, x, weight, None, *sliding, [False, True, False])[1],
            aten.avg_pool2d_backward(ct[:, :4], x, [2, 2], [2, 2], [0, 1], True, False, None),
            aten._adaptive_avg_pool2d_backward(ct[:, :4], x),
            aten.embedding_dense_backward(x[0, 0], (x[0, 1, :, 0] > 0).long(), 3, 1, True),
            aten.native_group_norm_backward(x.cos(), x, mean, factor, gain, 2, 4, 42, 2, every),
            aten.native_layer_norm_backward(
                x.cos(), x, [6], *(row.clone() for row in rows), x[0, 0, 0], x[0, 0, 1], every
            ),
        )

    arguments = x, weight, torch.randn(2, 6, 4, 4)
    torch.testing.assert_close(dh.jit(backward_ops)(*arguments), backward_ops(*arguments))


def test_embedding_gradients():
    ids = torch.tensor([[0, 2, 2], [1, 2, 4]])
    cases = {
        "padding": lambda table: F.embedding(ids, table, padding_idx=2),
        "frequency": lambda table: F.embedding(ids, table, scale_grad_by_freq=True),
        "bag": lambda table: F.embedding_bag(ids, table, padding_idx=2),
    }
    assert_match(cases, [torch.randn(5, 3)])


@pytest.mark.parametrize(
    "drop", [partial(F.dropout, p=0.25), lambda x: torch.native_dropout(x, 0.25, True)[0]]
)
def test_dropout_and_its_gradient_share_a_mask(drop):
    x = torch.rand(4000).add(1).requires_grad_()
    y = compiled(lambda x: drop(x.exp()))(x)
    y.sum().backward()
    assert 900 < (y == 0).sum() < 1100
    torch.testing.assert_close(y, x.exp() * (y != 0) / 0.75)
    torch.testing.assert_close(x.grad, y)


def test_norms_update_their_statistics_at_each_use():
    def make():
        batch = torch.nn.BatchNorm2d(3)
        instance = torch.nn.InstanceNorm2d(3, track_running_stats=True)
        return torch.nn.Sequential(batch, torch.nn.Softplus(), instance, batch)

    model, eager, x = make(), make(), torch.randn(2, 3, 4, 5) + 2
    torch.testing.assert_close(compiled(model)(x), eager(x))
    torch.testing.assert_close(model.state_dict(), eager.state_dict())
    assert model[0].num_batches_tracked == 2


LAYERS = {
    "softmax": lambda x: x.softmax(-1),
    "layer norm": lambda x: F.layer_norm(x, x.shape[-1:], x[0, 0, 0], x[0, 0, 1]),
    "group norm": lambda x: F.group_norm(x, 2),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "max pool": lambda x: F.max_pool2d(x, 2, ceil_mode=True),
    "average pool": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "adaptive pool": lambda x: F.adaptive_avg_pool2d(x, (1, 3)),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "bilinear": lambda x: F.interpolate(x, (5, 6), mode="bilinear"),
    "cross entropy": lambda x: F.cross_entropy(x, (x[:, 0] > 0).long()),
}


def test_symbolic_sizes_compile_once():
    before = dh.stats()["compiles"]
    calls = [torch.randn(2, 4, 7, 11)], [torch.randn(3, 4, 9, 13)]
    assert_match(LAYERS, *calls, dynamic=True, rtol=1e-4, atol=1e-5)
    assert dh.stats()["compiles"] - before == 2  # forward and backward


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_compute_in_float32(dtype):
    # The variance of these overflows float16, and their sum is lost in bfloat16.
    x = (torch.randn(2, 4, 2, 600) * 200).to(dtype)
    names = [name for name in LAYERS if name != "attention"]
    results = dh.jit(lambda x: [LAYERS[name](x) for name in names])(x)
    for name, result in zip(names, results, strict=True):
        torch.testing.assert_close(result, LAYERS[name](x.float()).to(dtype), msg=name)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, ids: F.embedding(ids, x), "index out of range"),
        (F.nll_loss, r"Target -1 is out of bounds"),
    ],
)
def test_bad_indices_raise(function, message):
    with pytest.raises(IndexError, match=message):
        dh.jit(function)(torch.randn(3, 3), torch.tensor([0, -1, 2]))


def test_weights_at_odd_addresses():
    """Those that are mapped from a safetensors file often are."""
    layer, x = torch.nn.Linear(40, 40), torch.randn(30, 40)
    mapped = torch.frombuffer(bytearray(3 + 4 * 1600), dtype=torch.float32, offset=3)
    layer.weight.data = mapped.view(40, 40).copy_(layer.weight.data)
    torch.testing.assert_close(compiled(layer)(x), layer(x))


def test_sparse_gradients_are_refused():
    def total(table):
        return F.embedding(torch.tensor([0]), table, sparse=True).sum()

    with pytest.raises(dh.UnsupportedError, match=r"embedding.* with sparse gradients"):
        dh.grad(total)(torch.randn(3, 3))
