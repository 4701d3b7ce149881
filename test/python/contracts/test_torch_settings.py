"""PyTorch's modes, subclasses and counters, through dh.jit and through torch.compile."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import downhaul as dh


@pytest.fixture(params=["jit", "backend"])
def compiled(request):
    torch._dynamo.reset()
    return dh.jit if request.param == "jit" else lambda f: torch.compile(f, backend="downhaul")


def ramp():
    return torch.arange(1.0, 4.0)


class Scales(TorchFunctionMode):
    def __init__(self, factor):
        self.factor = factor

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return result * self.factor if function is torch.sin else result


def test_a_function_mode_applies_once_and_only_while_it_is_on(compiled):
    f, x = compiled(lambda x: torch.sin(x)), ramp()
    for factor in 2, 3:
        with Scales(factor):
            scaled = f(x)
        assert_close((scaled, f(x)), (x.sin() * factor, x.sin()))


def test_inference_mode_is_told_from_no_grad(compiled):
    f = compiled(lambda x: x * 2)
    for mode in torch.no_grad, torch.inference_mode, torch.no_grad:
        with mode():
            assert f(ramp()).is_inference() == (mode is torch.inference_mode)


def test_code_that_asks_about_inference_mode():
    f, x = dh.jit(lambda x: x + torch.is_inference_mode_enabled()), ramp()
    with torch.no_grad():
        assert_close(f(x), x)
    with torch.inference_mode():
        assert_close(f(x), x + 1)


def test_only_written_tensors_and_their_views_get_new_versions(compiled):
    def f(x, y):
        x[1:].mul_(2)
        total = x + y
        return total, total[1:]

    x, y = ramp(), ramp()
    total, part = compiled(f)(x, y)
    assert x._version > 0 == y._version
    before = total._version
    part.add_(1)
    assert total._version == before + 1


def test_a_write_to_a_lazy_clone_leaves_its_source_alone(compiled):
    x = ramp()
    assert_close(compiled(lambda x: x.add_(1))(torch._lazy_clone(x)), ramp() + 1)
    assert_close(x, ramp())


@pytest.mark.parametrize("trace", [make_fx, lambda f: lambda x: torch.jit.trace(f, x)])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pytorchs_tracers_are_refused(trace):
    f = dh.jit(lambda x: x + 1)
    f(ramp())
    with pytest.raises(dh.UnsupportedError, match="tracers cannot see into compiled code"):
        trace(lambda x: f(x))(ramp())


def test_a_dispatch_mode_is_warned_of():
    f = dh.jit(lambda x: x + 1)
    f(ramp())
    with FlopCounterMode(display=False), pytest.warns(UserWarning, match="TorchDispatchMode"):
        f(ramp())


def test_a_tensor_that_wraps_others_is_refused(compiled):
    with pytest.raises(dh.UnsupportedError, match=r"has no memory|is a TwoTensor"):
        compiled(lambda x: x * 2)(TwoTensor(ramp(), ramp()))


def test_a_batched_tensor_is_refused_in_a_few_lines():
    with pytest.raises(dh.UnsupportedError, match="cannot be passed") as caught:
        torch.vmap(dh.jit(lambda x: x.sum()))(torch.ones(2, 3))
    assert len(str(caught.value).splitlines()) <= 3
