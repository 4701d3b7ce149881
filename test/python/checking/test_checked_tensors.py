"""DOWNHAUL_CHECK=1 on PyTorch code, through dh.jit and through torch.compile."""

import copy

import pytest
import torch
from check_reports import line_of, report

import downhaul as dh


@pytest.fixture(params=["jit", "backend"])
def compiled(request):
    torch._dynamo.reset()
    return dh.jit if request.param == "jit" else lambda f: torch.compile(f, backend="downhaul")


def wave(x, w):
    scaled = x * w
    bent = torch.sin(scaled)
    return bent + 1


def test_a_wrong_value(compiled, miscompile):
    miscompile("dh.sin", "dh.cos")
    text = report(compiled(wave), torch.zeros(3), torch.ones(3))
    assert "[0] is 2.0, but in the original it is 1.0 (3 of 3 elements)" in text
    assert line_of(wave, "torch.sin") + "\n  where bent[0] is 1.0" in text


def test_a_wrong_gradient(compiled, miscompile):
    miscompile("dh.cos", "dh.sin")
    text = report(compiled(wave), torch.ones(3), torch.zeros(3, requires_grad=True))
    assert "wave: the gradient of w[0] is " in text


def test_training_is_not_disturbed(compiled, capsys):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    twin, x, seen = copy.deepcopy(model), torch.randn(5, 3), []
    model[0].weight.register_hook(seen.append)
    fast = compiled(model)
    for each in (fast, twin):
        each(x).pow(3).sum().backward()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(model[0].weight.grad, twin[0].weight.grad)
    assert len(seen) == 1 and "not checked" not in capsys.readouterr().err


def test_draws_are_noted_and_the_rest_is_checked(compiled, miscompile, monkeypatch, capsys):
    def noisy(x):
        return torch.nn.functional.dropout(x), torch.sin(x)

    def seeded():
        torch.manual_seed(0)
        torch._dynamo.reset()
        return *compiled(noisy)(torch.ones(64)), torch.rand(1)

    with_check = seeded()
    assert "result[0] cannot be compared: it depends on random draws" in capsys.readouterr().err
    miscompile("dh.sin", "dh.cos")
    assert "noisy: result[1][0] is" in report(seeded)
    miscompile("dh.sin", "dh.sin")
    monkeypatch.setenv("DOWNHAUL_CHECK", "0")
    torch.testing.assert_close(with_check, seeded())


def test_a_view_made_without_grad_has_no_gradient_to_compare(compiled, miscompile):
    def f(x):
        return x[1:], x.detach().sin()

    x = torch.ones(3, requires_grad=True)
    with torch.no_grad():
        assert compiled(f)(x)[0].tolist() == [1, 1]
        miscompile("dh.sin", "dh.cos")
        torch._dynamo.reset()
        assert line_of(f, "sin()") in report(compiled(f), x)


def test_an_op_that_pytorch_cannot_run_is_said_to_be_unchecked(capsys):
    x = torch.ones(3, dtype=torch.uint32)
    assert dh.jit(lambda x: x + x)(x).tolist() == [2, 2, 2]
    assert "not checked, as the original fails" in capsys.readouterr().err


def test_a_write_with_a_history_is_said_to_be_unchecked(capsys):
    w = torch.ones(3, requires_grad=True)
    x = w * 2
    dh.jit(lambda x: x.mul_(3))(x)
    x.sum().backward()
    assert w.grad.tolist() == [6, 6, 6] and "it is not checked" in capsys.readouterr().err
