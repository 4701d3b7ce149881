"""Python's loops and branches under transforms, and in PyTorch code."""

import numpy as np
import torch
from plainly import vector, verdicts

import downhaul as dh


def settle(x, rate):
    u, v = x * 1, x * 0
    for step in range(30):
        v[1:] = np.tanh(rate * u[:-1]) + 0.1 * u[1:]
        u, v = v, u
        if step % 3 == 0 and u.sum() > 1:
            u *= 0.9
    total = 0.0
    for value in u:
        if value < -0.55:
            break
        total += np.sqrt(value) if value > 0 else value * value
    while total < 50:
        total = total * 1.5 + rate
    return total


def test_transforms():
    x, rates, h = vector() / 7, np.array([0.7, 1.3, 2.0]), 1e-6
    slopes = [(settle(x, rate + h) - settle(x, rate - h)) / (2 * h) for rate in rates]

    @dh.jit
    def transformed(rates):
        forward = dh.jvp(lambda rate: settle(x, rate), (rates[0],), (1.0,))[1]
        return forward, dh.vmap(dh.value_and_grad(settle, 1), (None, 0))(x, rates)

    with verdicts() as found:
        forward, (values, gradients) = transformed(rates)
    assert all(each.startswith("kept") for each in found), found
    np.testing.assert_allclose(values, [settle(x, rate) for rate in rates])
    np.testing.assert_allclose([forward, *gradients], [slopes[0], *slopes], rtol=1e-5)


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.unused = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)

    def forward(self, xs):
        h, t = torch.zeros(3), 0.0
        out = torch.zeros(len(xs), 3)
        for i, x in enumerate(xs):
            t += 0.125
            h = torch.tanh(self.cell(h) + x * t)
            if h.sum() > 0.5 and i > 2:
                h = h * 0.5
            out[i] = h
        while h.abs().max() < 10:
            h = h * 2
        return out.sum() + h.sum() if xs[0, 0] > 0 else -out.sum()


def test_a_module_and_its_gradients():
    torch.manual_seed(0)
    model, xs = Recurrent(), torch.randn(24, 3)
    compiled = dh.jit(model)
    with verdicts() as found:
        for given in (xs, -xs):
            results = []
            for function in (compiled, model):
                model.zero_grad()
                (loss := function(given)).backward()
                results.append([loss, *(each.grad for each in model.parameters())])
            torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert sum(each.startswith("kept") for each in found) == 2, found


def test_writes_numbers_and_exits_in_torch(capsys):
    def relax(u, steps, names):
        count = 0
        print(f"{u[1]:.2f}", u[:2], u.sum().item())
        for i in range(steps):
            old = u.clone()
            u[1:-1] = 0.5 * (old[2:] + old[:-2])
            if (u - old).abs().max().item() < 1e-3:
                break
            count += i % 2
        for i in range(17):
            u += names.get(f"w{i}", 0.0)
        assert u.isfinite().all(), "diverged"
        return count, max(u[0], u[3]), not u[0] > 0

    compiled = dh.jit(relax)
    for steps in (30, 500, 40):
        ours, theirs = (torch.from_numpy(vector()) for _ in range(2))
        found, printed = compiled(ours, steps, {"w3": 1.0}), capsys.readouterr().out
        torch.testing.assert_close((found, ours), (relax(theirs, steps, {"w3": 1.0}), theirs))
        assert printed == capsys.readouterr().out
