"""Downhaul's control flow and transforms as plain Python, to stand for `dh` in an eager run."""

import numpy as np
import torch

from fuzz.arrays import arrays_in
from fuzz.oracle.hooks import Undetermined


class Plain:
    def __init__(self, overseer):
        self._overseer = overseer

    def cond(self, pred, true_fun, false_fun, *operands):
        return (true_fun if pred else false_fun)(*operands)

    def while_loop(self, cond_fun, body_fun, value):
        while cond_fun(value):
            value = body_fun(value)
        return value

    def fori_loop(self, lower, upper, body_fun, value):
        for index in range(lower, upper):
            value = body_fun(index, value)
        return value

    def scan(self, f, carry, xs, reverse=False):
        step, ys = -1 if reverse else 1, []
        for index in range(len(xs))[::step]:
            carry, y = f(carry, self._overseer.operate("getitem", xs, index))
            ys.append(self._stack([y], 0)[0])
            if self._is_inexact(y):
                raise Undetermined("no bound is known")
        return carry, self._stack(ys[::step], 0)

    def vmap(self, f, in_axes=0, out_axes=0):
        def mapped(*args):
            axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
            pairs = list(zip(args, axes, strict=True))
            members = [self._members(x, axis) for x, axis in pairs if axis is not None]
            shared = [x for x, axis in pairs if axis is None]
            shared += [cell.cell_contents for cell in f.__closure__ or ()]
            results = []
            with self._overseer.protecting(arrays_in(shared)):
                for own in map(iter, zip(*members, strict=True)):
                    results.append(f(*(x if axis is None else next(own) for x, axis in pairs)))
            return self._stack(results, out_axes)

        return mapped

    def checkpoint(self, f):
        return f

    def functionalize(self, f, remove="mutations"):
        return f

    def jvp(self, f, primals, tangents):
        """With no derivative: the referee knows only that values and writes stay as they are."""
        return f(*primals), None

    def vjp(self, f, *primals):
        return f(*primals), None

    def _is_inexact(self, value):
        return self._overseer.radius_of(value) is not None

    def _members(self, array, axis):
        before = (slice(None),) * (axis % array.ndim)
        return [
            self._overseer.operate("getitem", array, (*before, index))
            for index in range(array.shape[axis])
        ]

    def _stack(self, arrays, axis):
        if not arrays:
            raise Undetermined("a loop of no trips does not show the shape of its results")
        stack = torch.stack if isinstance(arrays[0], torch.Tensor) else np.stack
        return self._overseer.apply("stack", stack, (arrays, axis), {})
