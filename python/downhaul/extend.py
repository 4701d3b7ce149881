"""Adds to Downhaul from outside: decompositions of functions and ops, and passes over graphs."""

import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from downhaul._mlir import ir
from downhaul.runtime import compiler, python_passes, retracing
from downhaul.tracing.capture import libraries, replacements

__all__ = ["decomposition", "ir", "rewrite"]


def decomposition[F: Callable[..., Any]](target: Any, /) -> Callable[[F], F]:
    """A decorator for code to trace in place of a function, a ufunc or a PyTorch op.

    It takes the place of Downhaul's own, and of an earlier one. Within it, a call of `target` is
    Downhaul's own again. Compiled functions trace again at their next call.
    """
    if "torch" in sys.modules and libraries.package_of(libraries.module_of(target)) == "torch":
        from downhaul.torch.registry import replaceable_ops  # which imports torch

        table, targets = replacements.of_ops, replaceable_ops(target)
    else:
        replacements.check_function(target)
        table, targets = replacements.of_functions, [target]

    def register(function: F) -> F:
        if not callable(function):
            raise TypeError(f"a decomposition must be callable, not a {type(function).__name__}")
        with compiler.lock:
            for each in targets:
                table.add(each, function)
            retracing.forget_traces()
        return function

    return register


def rewrite(name: str, /) -> Callable[[python_passes.Rule], python_passes.Pass]:
    """A decorator that makes a pass of a rule for the ops with this name, such as "dh.div".

    The rule gives what is to replace an op's result or results, or None to leave it. The ops that
    it makes go ahead of that op, and get its location.
    """
    python_passes.check_op_name(name)

    def as_pass(rule: python_passes.Rule) -> python_passes.Pass:
        return update_wrapper(partial(python_passes.apply_rule, name, rule), rule)

    return as_pass
