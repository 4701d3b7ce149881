import pytest
import torch
from beside_eager import assert_close, eager_gradient, sample
from torch import nn
from torch.utils.checkpoint import checkpoint

import downhaul as dh


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.slope, order = slope, x.argsort()
        ctx.save_for_backward(x)
        ctx.mark_non_differentiable(order)
        return x.round(), order

    @staticmethod
    def backward(ctx, cotangent, _):
        return cotangent * ctx.slope * ctx.saved_tensors[0].sign(), None


def written(x):
    y = x * 1
    y[0] = 0
    z = torch.zeros(4)
    z[1:] = y
    return y * y + z[:3]


def written_unseen(x):
    y = x * 2
    with torch.no_grad():
        y[1:].mul_(3)
        constant, view = x * x, x.view(3)
    y.detach()[0].add_(5)
    return y.exp() * constant + view


def written_after_detaching(x):
    y, z = (x * x).detach(), x.sin()
    y[1:] += x[1:]
    z.detach_()
    z[0] = x[0]
    return y * z


GRADIENTS = [
    lambda x: x.detach() * x,
    lambda x: x * x.sum().item(),
    lambda x: x[[0, 0, 1]],
    lambda x: Round.apply(x, 2.0)[0] * x,
    lambda x: checkpoint(lambda y: y.sin() * x, x * 2, use_reentrant=False),
    lambda x: torch.view_as_complex(x[:2].clone()).abs().expand(3),
    lambda x: (torch.complex(x, x * x).conj() * (1 + 2j)).conj().imag.exp(),
    written,
    written_unseen,
    written_after_detaching,
]


def test_gradients_stop_where_autograds_do():
    x = sample(3)
    losses = [lambda x, f=f: (f(x) * torch.tensor([1.0, 2, 3])).sum() for f in GRADIENTS]
    expected = [eager_gradient(loss, x) for loss in losses]
    assert_close(dh.jit(lambda x: [dh.grad(loss)(x) for loss in losses])(x), expected)

    leaves = [x.clone().requires_grad_() for _ in losses]
    dh.jit(lambda xs: sum(loss(x) for loss, x in zip(losses, xs, strict=True)))(leaves).backward()
    assert_close([leaf.grad for leaf in leaves], expected)


def test_a_history_that_was_overwritten_is_refused():
    def loss(x):
        y = x * 2
        y.detach().add_(x)
        return y.sum()

    with pytest.raises(dh.UnsupportedError, match="written to a detached alias"):
        dh.grad(loss)(sample(3))


def test_transforms_agree_with_torch_func():
    def f(x):
        return (x.sin() * x.flip(0)).sum()

    def derivatives(library, x, xs):
        return (
            library.vmap(library.grad(f))(xs),
            library.hessian(f)(x),
            library.jacrev(torch.cos)(x),
            library.jvp(f, (x,), (xs[0],)),
            library.vjp(torch.exp, x)[1](xs[1]),
            library.grad(lambda x: (x * library.grad(lambda y: (x * y * y).sum())(x)).sum())(x),
        )

    x, xs = sample(3), sample(2, 3)
    with torch.no_grad():
        assert_close(dh.jit(derivatives)(dh, x, xs), derivatives(torch.func, x, xs))
    assert_close(dh.vjp(torch.exp, x)[1](xs[1]), torch.func.vjp(torch.exp, x)[1](xs[1]))


def test_per_sample_gradients_of_a_module():
    model = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    weights = {name: each.detach() for name, each in model.named_parameters()}

    def loss(weights, x):
        return torch.func.functional_call(model, weights, (x,)).sum()

    actual = dh.vmap(dh.grad(loss), in_axes=(None, 0))(weights, sample(4, 3))
    assert_close(actual, torch.vmap(torch.func.grad(loss), (None, 0))(weights, sample(4, 3)))
    assert all(type(each) is nn.Parameter for each in model.parameters())


def test_a_gradient_has_a_history_if_it_depends_on_parameters():
    weight, x = sample(3).requires_grad_(), sample(3) + 1
    dh.grad(lambda x: (x * x * weight).sum())(x).sum().backward()
    assert_close(weight.grad, 2 * x)


def test_dropout_under_transforms():
    def dropped(x):
        y = checkpoint(nn.functional.dropout, x, use_reentrant=False)
        return y.sum(), y

    gradient, y = dh.grad(dropped, has_aux=True)(torch.ones(100))
    assert gradient.equal(y) and set(y.tolist()) == {0, 2}
    masks = dh.vmap(lambda _: dropped(torch.ones(100))[1], randomness="different")(torch.ones(2))
    assert not masks[0].equal(masks[1])
    with pytest.raises(dh.TraceError, match="draws random numbers inside"):
        dh.vmap(torch.rand_like)(torch.ones(2))


def test_a_member_with_no_axes_writes_to_its_element():
    x = torch.arange(3.0)
    assert dh.vmap(lambda member: member.mul_(2) + 1)(x).tolist() == [1, 3, 5]
    assert x.tolist() == [0, 2, 4]
