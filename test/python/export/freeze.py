"""Writes the frozen programs that have no file yet, each with what its original gives in eager."""

import dataclasses
import math
import sys
from collections import OrderedDict
from pathlib import Path

import ml_dtypes
import numpy as np
import torch
from frozen_calls import CALLS, FOLDER, Span, observe, ramp

import downhaul as dh
from downhaul.cli import graphs

UNARY = (
    *(np.negative, np.abs, np.sqrt, np.cbrt, np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10),
    *(np.log1p, np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.tanh),
    *(np.arcsinh, np.arctanh),
)
ROUNDING = (np.floor, np.ceil, np.trunc, np.rint, np.arccosh)
BINARY = (
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.mod, np.fmod, np.power),
    *(np.maximum, np.minimum, np.arctan2, np.copysign),
)
COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
BITWISE = (np.gcd, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift)


def elementwise(x, y, i):
    z = x + 1j * y
    return (
        np.stack([f(x) for f in UNARY] + [f(x * 9 + 1) for f in ROUNDING]),
        np.stack([f(x - 0.5 * (f is not np.power), y) for f in BINARY]),
        np.stack([f(i, 5) for f in COMPARISONS]),
        np.stack([f(i, 3) for f in BITWISE] + [~i]),
        np.bitwise_count(i),
        np.where(i > 6, z.real, z.imag).astype(np.float32),
        z.astype(np.complex64),
    )


def indexing(x, index):
    picked = x[index]
    combined = np.empty((5, 3, 4))
    combined[:] = x
    combined[4, index] = picked * 2
    for row, ufunc in enumerate((np.add, np.multiply, np.maximum, np.minimum)):
        ufunc.at(combined[row], index, x[::-1])
    x[1:, ::2] += np.array([1.0, 2.0])
    return (
        combined,
        np.concatenate([x.sum(0), x.prod(0), x.max(0), x.min(0), np.cumsum(x, 1)[1]]),
        np.argsort(x),
        np.diagonal(x @ x.T) + np.arange(3),
        x[x > 0.5],
    )


class TooLargeError(ValueError):
    pass


def control(x):
    if x.sum() > 50:
        raise TooLargeError(f"the sum is {x.sum():.1f}")
    if x.sum() < -50:
        raise ValueError(x[0], ("é", [None], {1: 2.5}))
    y = dh.cond(x[0] > 0, lambda: x * 2, lambda: x - 1)
    y = dh.fori_loop(0, 3, lambda k, total: total + x[k], y)
    y = dh.while_loop(lambda each: np.abs(each).sum() < 100, lambda each: each * 2, y)
    print("first", np.round(y[0], 2), flush=True)
    with np.printoptions(precision=2):
        print(f"{y[1]:.3f} {y[:2] / 7}", file=sys.stderr)
    return y + dh.random.random(5)


@dh.custom_vjp
def damped(x):
    return np.sin(x)


damped.defvjp(lambda x: (np.sin(x), x), lambda x, cotangent: (cotangent * x,))


def overwrite(x):
    y = x * 1
    y[0] = 2
    return y


def transforms(x):
    def loss(row):
        return np.sum(dh.checkpoint(np.tanh)(row) * damped(row) * dh.stop_gradient(row))

    def noisy(row):
        return row + dh.random.random(3)

    return (
        dh.vmap(dh.grad(loss))(x),
        dh.jvp(np.exp, (x,), (x,))[1],
        dh.vmap(noisy, randomness="same")(x),
        dh.vmap(noisy, randomness="different")(x),
        dh.vmap(lambda row: x[0] * 2, out_axes=None)(x),
        dh.functionalize(overwrite)(x),
        dh.functionalize(overwrite, remove="mutations_and_views")(x),
    )


def untraced_ops(x):
    erf = np.array([math.erf(each) for each in x])
    head, diagonal, even = erf.copy(), erf.reshape(2, 2), x.copy()
    head[:2] = even[::2] = x[1::2]
    np.fill_diagonal(diagonal, x[1::2])
    return head, diagonal, even, x.view(np.int64)


DTYPES = [*"?bhilBHILefdFD", ml_dtypes.bfloat16]


class Weights:
    def __init__(self):
        self.typed = {np.dtype(each).name: (ramp(3) * 9).astype(each) for each in DTYPES}
        self.table = ramp(3, 4)
        self.tied, self.reversed = self.table, self.table.T[::-1]
        self.odd = {
            'a "b"/\\ж': np.asfortranarray(ramp(2, 3)),
            "scalar": np.array(1.5),
            "empty": ramp(0, 2),
            "gaps": ramp(3, 4)[:, 1],
        }
        self.count = np.zeros(2, np.int64)

    def __call__(self):
        self.count += 1
        arrays = *self.typed.values(), *self.odd.values(), self.tied, self.reversed, self.table
        return [each.copy() for each in (*arrays, self.count)]


@dataclasses.dataclass
class Summary:
    total: float
    missing: None
    kind: np.generic


def _scaled(x, factor):
    x *= factor
    return {"same": x, "none": None, "rows": x.shape[0]}


scaled = dh.boundary('outer/"scaled"', _scaled)
square = dh.boundary("square", lambda x: x * x)
shifted = dh.boundary("shifted", lambda x: square(x) + 1)


def nests(x, count, options, flag=True, *, scale, key):
    given = scaled(x, scale)
    given["same"][0] += 1
    z = x[:3] * 1j + options["span"].high
    rows = x.shape[0]
    numbers = [
        *(rows + 1, scale - count, rows * count, rows / 4, rows // 2, scale % 2, -scale, +scale),
        *(rows << 1, count >> 1, rows & count, rows | count, rows ^ count, ~count, abs(scale)),
        *(scale**count, *divmod(count, 2), round(scale), math.sqrt(scale), (scale * 1j).imag),
        *(scale < 9, scale <= 9, scale > 9, scale >= 9, scale == 9, scale != 9, 1 if scale else 0),
        *(bool(scale), int(scale), float(count), complex(scale), given["rows"]),
    ]
    return OrderedDict(
        summary=Summary(float(options["span"].low.sum()), None, np.int8(3)),
        slope=dh.grad(lambda y: shifted(y).sum())(x * count),
        views=Span(x[1:].T, np.broadcast_to(x.reshape(-1), (2, rows * 3))),
        parts=(z.real, z.imag, z.diagonal()),
        numbers=numbers,
        multiples=np.arange(3) * (count ^ 1),
        constants=(flag, "é", 2j, np.dtype("f4")),
    )


@dataclasses.dataclass
class Output(dict):
    hidden: torch.Tensor

    def __post_init__(self):
        self["hidden"] = self.hidden


class Norm(torch.nn.BatchNorm1d):
    def forward(self, x, shift=None):
        return super().forward(x if shift is None else x + shift)


class Module(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)
        self.linear.weight.data = torch.from_numpy(ramp(3, 3, dtype=np.float32))
        self.linear.bias.data.fill_(0.5)
        self.tied = self.linear.weight
        self.norm = Norm(3)

    def forward(self, x):
        return Output(self.norm(self.linear(x), shift=x) @ self.tied + self.norm.running_mean)


def numpy_case(function, **options):
    return lambda args, kwargs: (dh.export(function, args, kwargs, **options), function)


def text_case(args, kwargs):
    path = str(Path(__file__).with_name("untraced_ops.mlir"))
    return graphs.as_program(graphs.read_module(path), path), untraced_ops


def module_case(args, kwargs):
    module = Module()

    @torch.no_grad()
    def eager(x):
        return Output(module(torch.from_numpy(x)).hidden.numpy())

    return dh.export(module, [torch.from_numpy(*args)], dynamic=True, preserve=["norm"]), eager


# From the first of its `CALLS`, each gives a program and its original.
CASES = {
    "elementwise": numpy_case(elementwise),
    "indexing": numpy_case(indexing),
    "control": numpy_case(control, dynamic=True),
    "transforms": numpy_case(transforms),
    "untraced_ops": text_case,
    "weights": numpy_case(Weights()),
    "nests": numpy_case(nests, dynamic=True),
    "module": module_case,
}


def freeze(name):
    program, original = CASES[name](*CALLS[name]()[0])
    program.save(FOLDER / f"{name}.dhp")
    np.savez_compressed(FOLDER / f"{name}.npz", **observe(original, name))


if __name__ == "__main__":
    for name in CASES:
        if not (FOLDER / f"{name}.npz").exists():
            freeze(name)
            print(f"froze {name}")
