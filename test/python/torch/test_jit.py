import copy
import math

import numpy as np
import pytest
import torch
from beside_eager import assert_close, assert_matches_eager, counting_traces, sample
from torch import nn
from torch.autograd import forward_ad

import downhaul as dh


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.ReLU(), nn.Linear(3, 2))


@torch.no_grad()
def test_a_module_is_never_stale():
    model, x = network(), sample(5, 4)
    compiled = dh.jit(model)

    def check():
        twin = copy.deepcopy(model)
        assert_close(compiled(x), twin(x))
        assert_close(model.state_dict(), twin.state_dict())

    check()
    with counting_traces() as traces:
        model[0].weight.mul_(2)
        check()
        model.load_state_dict(network().state_dict())
        check()
        model[3] = nn.Linear(3, 2)
        check()
        model[0].bias.data = sample(3)
        check()
    assert traces.count == 0
    model.eval()
    check()
    model[2] = nn.Tanh()
    check()
    model[0].register_forward_hook(lambda module, args, result: result + 1)
    check()


def test_training_follows_eager():
    ours, theirs, x = network(), network(), sample(5, 4)
    for model, run in (ours, dh.jit(ours)), (theirs, theirs):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            run(x).square().sum().backward()
            optimizer.step()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_grad_mode_and_requires_grad_are_guarded():
    compiled, x = dh.jit(lambda x: (x * 2, x.detach() * 2, x[1:])), sample(3)
    assert [y.requires_grad for y in compiled(x)] == [False, False, False]
    assert [y.requires_grad for y in compiled(x.requires_grad_())] == [True, False, True]
    with torch.no_grad():
        assert compiled(x)[0].grad_fn is None
    with torch.inference_mode():
        assert_close(compiled(sample(3))[0], x * 2)


def test_a_step_may_read_gradients_and_store_tensors():
    class Descent:
        def __init__(self):
            self.weight, self.last = nn.Parameter(sample(3)), None

        @torch.no_grad()
        def step(self, rate):
            self.weight.sub_(self.weight.grad, alpha=rate)
            self.last = self.weight.grad * 2

    ours, theirs, step = Descent(), Descent(), dh.jit(Descent.step)
    with counting_traces() as traces:
        for rate in 0.5, 0.25, 0.125, 0.3:
            ours.weight.grad = theirs.weight.grad = sample(3) + rate
            step(ours, rate)
            theirs.step(rate)
            assert_close(vars(ours), vars(theirs))
    assert traces.count == 2


def test_numbers_become_symbolic_once_they_change():
    def scaled(x, scale, count):
        assert isinstance(count, int)
        return x[:count] * math.sqrt(scale) / np.sqrt(2), count + 1

    def keyed(x, scale, count):
        return x * {2: 1, 3: 5, 4: 7}[count]

    for function, expected in (scaled, 2), (keyed, 3):
        compiled = dh.jit(function)
        with counting_traces() as traces:
            for scale, count in (0.5, 2), (0.25, 3), (0.75, 4):
                assert_matches_eager(function, sample(5), scale, count, compiled=compiled)
        assert traces.count == expected


def test_autocast_inside_and_outside():
    def function(x):
        with torch.autocast("cpu", dtype=torch.float16):
            inner = x @ x
        return inner, x @ x

    compiled, x = dh.jit(function), torch.eye(2) * 3
    assert_matches_eager(function, x, compiled=compiled)
    with torch.autocast("cpu"):
        assert assert_matches_eager(function, x, compiled=compiled)[1].dtype == torch.bfloat16


def test_draws_follow_pytorchs_generator():
    compiled = dh.jit(lambda x: (nn.functional.dropout(x), nn.functional.dropout(x)))
    torch.manual_seed(1)
    (first, other), (second, _) = compiled(torch.ones(200)), compiled(torch.ones(200))
    assert set(first.tolist()) == {0, 2}
    assert not first.equal(second) and not first.equal(other)
    torch.manual_seed(1)
    assert compiled(torch.ones(200))[0].equal(first)


def test_a_recurrent_module_compiles():
    model, x = nn.LSTM(3, 2).requires_grad_(False), sample(2, 1, 3)
    assert_close(dh.jit(model)(x), model(x))


def test_an_unmodified_transformer_compiles():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=2)
    model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[1, 5, 2]])
    with torch.no_grad():
        assert_close(dh.jit(model)(tokens).logits, model(tokens).logits)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: x * 2, torch.Tensor),
        (lambda x: torch.ones(3) * np.float32(2) * x, torch.Tensor),
        (lambda x: np.add(x, x), np.ndarray),
        (lambda x: x.astype("f4") * 2, np.ndarray),
        (lambda x: x[::-1] * 2, np.ndarray),
        (lambda x: dh.fori_loop(0, 1, lambda i, y: y * 2, x), np.ndarray),
    ],
)
def test_numpy_code_takes_tensors_as_arrays(function, kind):
    result = dh.jit(function)(torch.ones(3))
    assert type(result) is kind
    assert result.tolist() == [2, 2, 2]


def assign_data(x):
    x.data = x * 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.sin(x) + np.ones(3), "np.ones cannot be mixed with PyTorch"),
        (lambda x: torch.sin(x).sum().backward(), "`backward` cannot be traced; use dh.grad"),
        (lambda x: torch.manual_seed(0), "`manual_seed` cannot be traced"),
        (lambda x: torch.set_default_dtype(torch.half), "`set_default_dtype` cannot be traced"),
        (lambda x: torch.vmap(lambda y: y)(x), "cannot be traced when given a function"),
        (lambda x: x.requires_grad_(), "a change to x.requires_grad"),
        (assign_data, "the attribute `data` of x"),
    ],
)
def test_what_a_trace_cannot_show_is_refused(function, message):
    with pytest.raises(dh.UnsupportedError, match=rf"(?s){message}.*test_jit.py:\d+"):
        dh.jit(function)(torch.ones(3))
    assert torch.get_default_dtype() is torch.float32


@pytest.mark.parametrize("size", [2, 100])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x > 0).argmax(),
        lambda x: (x > 0).abs(),
        lambda x: x @ x.double(),
        lambda x: x.long().softmax(0),
        lambda x: (x + 1j).sort(),
    ],
)
def test_dtypes_that_eager_rejects(function, size):
    x = torch.ones(size, size)
    with pytest.raises((RuntimeError, ValueError)) as eager:
        function(x)
    with pytest.raises(eager.type, match=r"test_jit.py:\d+"):
        dh.trace(function, x)


def test_tensors_that_cannot_be_passed_are_refused():
    compiled = dh.jit(torch.neg)
    compiled(torch.ones(3))
    with forward_ad.dual_level(), pytest.raises(dh.UnsupportedError, match="forward mode"):
        compiled(torch.ones(3))
    for tensor, message in [
        (torch.ones(3).as_subclass(type("Tagged", (torch.Tensor,), {})), "a Tagged"),
        (torch.ones(3, device="meta"), "is on meta"),
        (torch.ones(3).to(torch.float8_e5m2), "float8_e5m2 is not supported"),
    ]:
        with pytest.raises(dh.UnsupportedError, match=message):
            compiled(tensor)


def test_no_index_is_checked_where_no_element_moves():
    def f(x, ids):
        x[ids] = 1
        return x[ids]

    assert_matches_eager(f, torch.ones(2, 0), torch.tensor([82]))
    with pytest.raises(IndexError):
        dh.jit(f)(torch.ones(0, 2), torch.tensor([0]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_empty_view_with_an_offset(dynamic):
    compiled = dh.jit(lambda x: x + 1, dynamic=dynamic)
    for rows in 2, 8:
        x = torch.arange(rows).view(rows, 1)[::2][1::2]
        assert torch.equal(compiled(x), x + 1)
