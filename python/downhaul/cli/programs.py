"""Opens a command's program, and fits values from the command line to its arguments."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

import downhaul as dh
from downhaul.cli import graphs
from downhaul.cli.progress import step
from downhaul.cli.reporting import Failure, UsageError, blaming, suggestion
from downhaul.cli.values import NDArray, Values, dtype_named, read_values
from downhaul.export.description import Form, Leaf
from downhaul.export.program import Program
from downhaul.runtime.wording import counted
from downhaul.tracing import sizes

# A number may stand for one of its own kind or a later one.
_NUMBER_KINDS: dict[type, str] = {bool: "b", int: "iufVc", float: "fVc", complex: "c"}


def is_text(path: str) -> bool:
    return path.lower().endswith(".mlir")


def open_program(options: Namespace) -> Program:
    path = options.program
    with step(f"Reading {path}", options.quiet):
        return graphs.as_program(graphs.read_module(path), path) if is_text(path) else dh.load(path)


def read_call(
    program: Program, options: Namespace, makes_up: bool = False
) -> tuple[list[Any], list[str]]:
    """A value for each leaf, and the files that were read. `makes_up` fills in static arrays."""
    leaves = program._entries[0].arguments
    with step("Reading the arguments", options.quiet):
        values = read_values(options.arguments, [leaf.name for leaf in leaves])
    arguments = _bind(leaves, values, makes_up)
    if len(program._entries) == 1:
        for leaf, value in zip(leaves, arguments, strict=True):
            _check_type(leaf, value, options.program)
    if is_text(options.program):
        graphs.check_passes(program._module, options.program, arguments)
    return arguments, values.files


def configure(options: Namespace) -> None:
    if options.threads is not None:
        dh.set_num_threads(options.threads)
    if options.seed is not None:
        dh.random.seed(options.seed)


def describe(leaf: Leaf) -> str:
    if leaf.form in (Form.NUMBER, Form.ITEM):
        return type(np.zeros((), leaf.dtype).item()).__name__
    shown = (str(size) if isinstance(size, int) else "?" for size in leaf.shape)
    return f"{leaf.dtype}[{','.join(shown)}]"


def _bind(leaves: Sequence[Leaf], values: Values, makes_up: bool) -> list[Any]:
    names = [leaf.name for leaf in leaves]
    takes = f"the program takes {', '.join(names) or 'none'}"
    if len(values.positional) > len(names):
        raise UsageError(f"too many arguments: {len(values.positional)} are given, and {takes}")
    for name in values.named:
        if name not in names:
            raise UsageError(f"unknown argument {name!r}{suggestion(name, names) or f'; {takes}'}")
    given = dict(zip(names, values.positional, strict=False))
    if twice := given.keys() & values.named:
        raise UsageError(f"{min(twice)} is given both by position and by name")
    given |= values.named
    for leaf in leaves if makes_up else ():
        static = [size for size in leaf.shape if isinstance(size, int)]
        if leaf.form is Form.ARRAY and len(static) == len(leaf.shape):
            given.setdefault(leaf.name, dh.ArraySpec(static, dtype_named(leaf.dtype)))
    if missing := [leaf for leaf in leaves if leaf.name not in given]:
        listed = ", ".join(f"{leaf.name} ({describe(leaf)})" for leaf in missing)
        raise UsageError(f"{counted(len(missing), 'argument')} missing: {listed}")
    generator = np.random.default_rng(0)
    return [_fit(leaf, given[leaf.name], generator) for leaf in leaves]


def _fit(leaf: Leaf, value: Any, generator: np.random.Generator) -> Any:
    """Numbers take the leaf's dtype. Arrays keep their own."""
    dtype = dtype_named(leaf.dtype)
    if isinstance(value, dh.ArraySpec):
        value = made_up(value, generator)
    if not isinstance(value, np.ndarray):
        if leaf.shape or dtype.kind not in _NUMBER_KINDS.get(type(value), ""):
            raise Failure(f"{leaf.name} must be {describe(leaf)}, not {value!r}")
        with blaming(f"{leaf.name} must fit {leaf.dtype}"), np.errstate(over="raise"):
            value = np.array(value, dtype)
    if leaf.form is Form.ARRAY or value.ndim or value.dtype != dtype:
        return value
    return value[()] if leaf.form is Form.SCALAR else value.item()


def _check_type(leaf: Leaf, value: Any, path: str) -> None:
    array = np.asarray(value)
    problem = (
        f"{leaf.name} must be {describe(leaf)}, not {sizes.describe(array.dtype, array.shape)}"
    )
    if array.dtype.name != leaf.dtype or array.ndim != len(leaf.shape):
        raise Failure(problem)
    if any(isinstance(x, int) and x != y for x, y in zip(leaf.shape, array.shape, strict=True)):
        is_static = not is_text(path) and all(isinstance(size, int) for size in leaf.shape)
        raise Failure(problem + "; for other sizes, export with --dynamic" * is_static)


def made_up(spec: dh.ArraySpec, generator: np.random.Generator) -> NDArray:
    """Integers are zeros, since they may be indices. `np.zeros` would be one shared page."""
    if not sizes.is_inexact(spec.dtype):
        return np.full(spec.shape, 0, spec.dtype)
    return np.asarray(generator.random(spec.shape, np.float32), spec.dtype)
