"""Runs a program and its derivatives in PyTorch, in float64.

Such programs use only what NumPy and PyTorch spell alike, so `np` can stand for `torch`.
"""

import contextlib

import torch

from fuzz.oracle.hooks import Overseer, Undetermined
from fuzz.oracle.plain import Plain

# With values that stay below this, rounding stays far below `TOLERANCE`, unless a loop is chaotic.
LARGEST = 1000.0
TOLERANCE = 1e-9

_VIEWS = ("getitem", "mT", "swapaxes", "len")
_APPROXIMATE = ("sin", "cos", "tanh", "arctan", "exp", "log", "log1p")


class Differentiator(Overseer):
    """Computes on copies, since autograd refuses a write to anything that it has saved."""

    def __init__(self, library):
        super().__init__()
        self._has_scalars = library == "numpy"
        self.zeros_have_signs = False
        # Whether math functions are off by a few units in the last place, as another's may be.
        self.rounds_otherwise = False

    def radius_of(self, value):
        return None

    def protecting(self, arrays):
        return contextlib.nullcontext()

    def oversee(self, name, function, args, kwargs):
        if name == "mT" and args[0].ndim < 2:
            raise ValueError("only PyTorch transposes a scalar")
        if name in _VIEWS:
            result = function(*args, **kwargs)
            is_scalar = self._has_scalars and isinstance(result, torch.Tensor) and not result.ndim
            return _copied(result) if is_scalar else result
        if name == "setitem":
            return function(args[0], *_copied(args[1:]))
        if name in ("iadd", "isub", "imul") and isinstance(args[0], torch.Tensor):
            return args[0].copy_(self.operate(name[1:], *args))
        result = function(*_copied(args), **kwargs)
        if isinstance(result, torch.Tensor) and result.is_floating_point():
            check_tame(result)
        if self.rounds_otherwise and name in _APPROXIMATE:
            return result * (1 + 2**-51)
        return _copied(result)


def check_tame(tensor):
    if tensor.numel() > 20_000 or not (tensor.detach().abs() <= LARGEST).all():
        raise Undetermined("rounding may grow")


def _copied(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_copied, value))
    return value.clone() if isinstance(value, torch.Tensor) else value


class Transforms(Plain):
    """A function may write to its argument, which the programs do not read again."""

    def grad(self, f):
        return _as_own(torch.func.grad(_on_copies(f)))

    def jvp(self, f, primals, tangents):
        return _copied(torch.func.jvp(_on_copies(f), _copied(primals), _copied(tangents)))

    def vjp(self, f, *primals):
        result, pullback = torch.func.vjp(_on_copies(f), *primals)
        return result.clone(), _as_own(pullback)

    def jacfwd(self, f):
        """Column by column, since PyTorch's vmap refuses some writes."""

        def jacobian(x):
            basis = torch.eye(x.numel(), dtype=x.dtype).reshape(-1, *x.shape)
            columns = self._stack([self.jvp(f, (x,), (each,))[1] for each in basis], -1)
            return columns.reshape((*columns.shape[:-1], *x.shape))

        return jacobian

    jacrev = jacfwd


def _on_copies(f):
    return lambda *args: f(*_copied(args))


def _as_own(function):
    return lambda *args: _copied(function(*args))
