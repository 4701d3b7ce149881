"""Gradients through torch.compile(backend="downhaul") behave as eager's do."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from compiling import assert_matches_eager, compiled, fresh_dynamo, variable  # noqa: F401
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import downhaul as dh


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, cotangent):
        return cotangent


class Scaled(torch.autograd.Function):
    """Its derivative is not that of its values."""

    @staticmethod
    def forward(context, x, bias, unused, factor):
        y, order = x.exp() + bias + unused, x.argsort()
        context.save_for_backward(y)
        context.factor = factor
        context.mark_non_differentiable(order)
        return y, order, x

    @staticmethod
    def backward(context, of_y, of_order, of_x):
        (y,) = context.saved_tensors
        return of_y * y * context.factor - of_x, of_y.sum(0), None, None


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        x.mul_(2)
        return x

    @staticmethod
    def backward(context, cotangent):
        return cotangent * 5


def hooked_and_dirty(x):
    y = x.sin()
    y.register_hook(lambda cotangent: cotangent.clamp(max=1))
    z = y * 3
    Doubles.apply(z)
    return y, z


def kinks(table, ids, x, zeros):
    return F.embedding(ids, table, padding_idx=1), F.relu(x), zeros.norm()


def stops(x, w):
    with torch.no_grad():
        scale = (x * w).exp()
    return StraightThrough.apply(x), x * scale, x * w.detach(), (x > 0).sum(), scale


def writes(x, w, counter, target):
    y = x * w
    y[0] = 0
    counter += 1
    target[1:] = y[1:] * counter
    return y[1:], y.t(), target[0], x[0]


def clamps(x, w):
    with torch.no_grad():
        w.clamp_(-0.5, 0.5)
    return x * w * w


def branches(x, w):
    return torch.cond(x.sum() > 0, lambda x: (x * w).sin(), lambda x: x.cos(), (x,)) * 2


def checkpointed(x, w):
    def inner(x):
        return (x @ w).tanh().t(), x.sum()

    y, total = checkpoint(inner, x.exp(), use_reentrant=False)
    return y * total


def mixed_precision(x, w):
    with torch.autocast("cpu"):
        y = x @ w
    return y, y.float() * 2


CASES = {
    kinks: lambda: (
        variable(3, 2),
        torch.tensor([1, 0, 1]),
        torch.tensor([0.0, 1, -1], requires_grad=True),
        torch.zeros(3, requires_grad=True),
    ),
    hooked_and_dirty: lambda: (variable(4),),
    stops: lambda: (variable(4), variable(4)),
    Scaled.apply: lambda: (variable(2, 3), variable(3), variable(3), 3.0),
    writes: lambda: (variable(3, 2), variable(2), torch.zeros(()), torch.ones(3, 2)),
    clamps: lambda: (variable(4), variable(4)),
    branches: lambda: (torch.ones(3, requires_grad=True), variable(3)),
    checkpointed: lambda: (variable(2, 3), variable(3, 4)),
    mixed_precision: lambda: (variable(2, 3), variable(3, 4)),
    lambda z, w: (z * w).exp(): lambda: (variable(3, dtype=torch.complex64), variable(3)),
}


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_as_eager(function):
    assert_matches_eager(lambda *args: function(*args), *CASES[function]())


def test_symbolic_sizes():
    def f(x, w):
        return (x.view(-1, 4) @ w).softmax(0).mean(1), x.sum(0)[1:]

    candidate, before = compiled(f, dynamic=True), dh.stats()["compiles"]
    for rows, columns in (3, 5), (6, 7):
        assert_matches_eager(f, variable(rows, columns, 4), variable(4, 2), candidate=candidate)
    assert dh.stats()["compiles"] - before == 2


def test_a_pending_conjugation():
    def f(z, x):
        return (z * z * x).real.sum()

    z, w = variable(3, dtype=torch.complex64), variable(3, dtype=torch.complex64)
    losses = [each(z.conj(), w.conj().imag) for each in (compiled(f), f)]
    torch.testing.assert_close(*(torch.autograd.grad(loss, (z, w)) for loss in losses))


def test_hooks_that_change_the_layout_of_what_is_saved():
    def f(x, w):
        return (x @ w).sin().sum()

    x, w = variable(1, 4).expand(3, 4), variable(4, 4).t()
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, torch.Tensor.detach):
        losses = compiled(f)(x, w), f(x, w)
    torch.testing.assert_close(*(torch.autograd.grad(loss, (x, w)) for loss in losses))


def test_dual_tensors_are_refused():
    with forward_ad.dual_level(), pytest.raises(dh.UnsupportedError, match="forward mode"):
        compiled(lambda x: x.sin())(forward_ad.make_dual(torch.zeros(2), torch.ones(2)))


def test_the_first_arguments_are_not_kept():
    x, candidate = variable(5), compiled(lambda x: x.sin(), dynamic=True)
    candidate(x).sum().backward()
    first = weakref.ref(x)
    del x
    gc.collect()
    assert first() is None


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_dropout_uses_its_mask(is_checkpointed):
    def dropped(x):
        return F.dropout(x.exp())

    def f(x):
        return checkpoint(dropped, x, use_reentrant=False) if is_checkpointed else dropped(x)

    x, candidate = variable(300), compiled(f)
    y, other = candidate(x), candidate(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y)
    assert 100 < (y == 0).sum() < 200 and not torch.equal(y, other)


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.norm = nn.Linear(3, 3), nn.Linear(3, 3), nn.BatchNorm1d(3)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.norm(self.second(self.norm(self.first(x)).tanh()))


def test_buffers_tied_weights_and_accumulation():
    model, batches = Twice().double(), torch.randn(2, 8, 3, dtype=torch.float64)
    twin, candidate = copy.deepcopy(model), compiled(model)
    for run in candidate, twin:
        losses = [run(x).sin().sum() for x in batches]
        for loss in losses:
            loss.backward()
    assert model.norm.num_batches_tracked == 4
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(*([x.grad for x in each.parameters()] for each in (model, twin)))


def test_results_that_are_not_used():
    def f(x, y, z):
        return x.sin(), x.sqrt() * y, z.round()

    x, y, z = torch.zeros(3, requires_grad=True), variable(3), variable(3)
    first, _, third = compiled(f)(x, y, z)
    (first + third).sum().backward()
    assert x.grad.tolist() == [1, 1, 1] and y.grad is None and z.grad.tolist() == [0, 0, 0]


def test_a_backward_pass_frees_only_what_its_own_ops_saved():
    def f(x, w):
        shared = (x + w).exp()
        return x.sin(), (w * x).tanh(), shared * 2, shared.cos(), x + 1

    found = []
    for function in (compiled(f), f):
        x, w = torch.arange(3.0, requires_grad=True), torch.ones(3, requires_grad=True)
        results = function(x, w)
        for index in (0, 4, 2, 1, 4):
            results[index].sum().backward()
        for index in (0, 3):
            with pytest.raises(RuntimeError, match="second time"):
                results[index].sum().backward()
        results = function(x, w)
        results[0].sum().backward()
        with torch.no_grad():
            x += 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            results[1].sum().backward()
        found.append((x.grad, w.grad))
    torch.testing.assert_close(*found)


def test_the_life_of_a_backward_graph():
    def f(x, w):
        return (x @ w).tanh()

    candidate, x, w = compiled(f), variable(3, 3), variable(3, 3)
    y = candidate(x, w)
    for cotangent in torch.randn(3, 3).t(), torch.randn(3).expand(3, 3):
        actual = torch.autograd.grad(y, (x, w), cotangent, retain_graph=True)
        torch.testing.assert_close(actual, torch.autograd.grad(f(x, w), (x, w), cotangent))

    kept = weakref.ref(y.grad_fn.saved_tensors[-1].untyped_storage())
    assert kept() is not None
    y.relu_().sum().backward()
    assert kept() is None
    with pytest.raises(RuntimeError, match="second time"):
        y.sum().backward()

    (gradient,) = torch.autograd.grad(candidate(x, w).sum(), x, create_graph=True)
    with pytest.raises(dh.UnsupportedError, match="double backward"):
        torch.autograd.grad(gradient.sum(), w)

    y = candidate(x, w)
    with torch.no_grad():
        w += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
