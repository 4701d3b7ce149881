"""Random programs of views, reads, writes and regions mean the same before and after each pass.

A small interpreter gives the meaning, so that the passes are tested apart from any back end.
"""

import itertools
import math
import random
import re
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

from downhaul._mlir import ir

PROGRAMS = 40
ARGUMENT_SHAPES = [(4, 4), (24,), (2, 3, 3)]


class Value(NamedTuple):
    name: str
    shape: tuple
    kind: str = "tensor"
    writable: bool = True

    @property
    def type(self):
        return f"{self.kind}<{''.join(f'{size}x' for size in self.shape)}i64>"


def join(values, field):
    return ", ".join(getattr(value, field) for value in values)


def declare(values):
    return ", ".join(f"{value.name}: {value.type}" for value in values)


class Generator:
    """Writes the text of one function."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.names = (f"%v{number}" for number in itertools.count())
        self.lines = []

    def emit(self, text, shape, kind="tensor", writable=True):
        value = Value(next(self.names), tuple(shape), kind, writable)
        self.lines.append(f"{value.name} = {text} {value.type}")
        return value

    def sizes(self, numbers):
        """A list in which some entries are operands."""
        entries = [str(number) for number in numbers]
        for position, number in enumerate(numbers):
            if self.rng.random() < 0.2:
                entries[position] = next(self.names)
                self.lines.append(f"{entries[position]} = arith.constant {number} : index")
        return f"[{', '.join(entries)}]"

    def view(self, source):
        rng, shape, count = self.rng, source.shape, math.prod(source.shape)
        op = rng.choice(
            ["slice"] * 3 + ["reshape", "transpose", "diagonal", "strided", "broadcast"]
        )
        if op == "diagonal" and len(shape) > 1 and shape[-1] == shape[-2]:
            parameters, shape = "", shape[:-1]
        elif op == "strided" and len(shape) == 1 and count >= 6:
            parameters, shape = "offset 1 sizes [2, 3] strides [-1, 2]", (2, 3)
        elif op == "broadcast" and count < 30:
            shape = (2, *shape)
            parameters = f"to {self.sizes(shape)}"
        elif op == "reshape":
            rows = rng.choice([n for n in range(1, count + 1) if count % n == 0])
            shape = rng.choice([(count,), (rows, count // rows)])
            parameters = f"to {self.sizes(shape)}"
        elif op == "transpose":
            axes = rng.sample(range(len(shape)), len(shape))
            parameters, shape = str(axes), [shape[axis] for axis in axes]
        else:
            op = "slice"
            choices = [np.s_[:], np.s_[:], np.s_[1:], np.s_[:-1], np.s_[::2], np.s_[::-1]]
            ranges = [range(size)[rng.choice(choices)] or range(size) for size in shape]
            shape = [len(r) for r in ranges]
            starts, steps = [r.start for r in ranges], [r.step for r in ranges]
            parameters = f"{self.sizes(starts)} {self.sizes(shape)} {steps}"
        text = f"dh.{op} {source.name} {parameters} : {source.type} ->"
        return self.emit(text, shape, source.kind, source.writable and op != "broadcast")

    def read(self, array):
        return self.emit(f"dh.read {array.name} : {array.type} ->", array.shape)

    def write(self, array, tensors):
        candidates = [tensor for tensor in tensors if tensor.shape == array.shape]
        value = self.rng.choice([*candidates, self.read(array)])
        if self.rng.random() < 0.7:
            term = self.emit(f"dh.constant dense<{self.rng.randrange(100)}> :", array.shape)
            value = self.emit(f"dh.add {value.name}, {term.name} :", array.shape)
        self.lines.append(f"dh.write {value.name} to {array.name} : {value.type}, {array.type}")

    def composite(self, operands, depth):
        arguments = [operand._replace(name=next(self.names)) for operand in operands]
        outer, self.lines = self.lines, []
        result = self.block(list(arguments), 6, depth + 1)[-1]
        name = next(self.names)
        self.lines = [
            *outer,
            f'{name} = dh.composite "f"({join(operands, "name")})',
            f": ({join(operands, 'type')}) -> {result.type} {{ ^body({declare(arguments)}):",
            *self.lines,
            f"dh.yield {result.name} : {result.type} }}",
        ]
        return result._replace(name=name)

    def block(self, arrays, steps, depth):
        """Gives every tensor that was read."""
        tensors = []
        for _ in range(steps):
            array, roll = self.rng.choice(arrays), self.rng.random()
            if roll < 0.35:
                arrays.append(self.view(array))
            elif roll < 0.6 and array.writable:
                self.write(array, tensors)
            elif roll < 0.65:
                tensor = self.read(array)
                text = f"dh.alloc {tensor.name} : {tensor.type} ->"
                arrays.append(self.emit(text, array.shape, "!dh.array"))
            elif roll < 0.75 and depth < 2:
                tensors.append(self.composite(self.rng.choices(arrays, k=3), depth))
            else:
                tensors.append(self.read(array))
        return [*tensors, self.read(self.rng.choice(arrays))]

    def function(self, name):
        arguments = [Value(next(self.names), shape, "!dh.array") for shape in ARGUMENT_SHAPES]
        results = self.block(list(arguments), 40, 0)
        header = f"func.func @{name}({declare(arguments)}) -> ({join(results, 'type')}) {{"
        footer = f"return {join(results, 'name')} : {join(results, 'type')} }}"
        return "\n".join([header, *self.lines, footer])


class Array(NamedTuple):
    storage: np.ndarray
    positions: np.ndarray

    @staticmethod
    def of(tensor):
        return Array(tensor.flatten(), np.arange(tensor.size).reshape(tensor.shape))

    def read(self):
        return self.storage[self.positions]


def take_view(kind, op, source, operands):
    operands = iter(operands)

    def numbers(name):
        dynamic = ir.ShapedType.get_dynamic_size()
        return [next(operands) if n == dynamic else n for n in op.attributes[name]]

    match kind:
        case "broadcast":
            return np.broadcast_to(source, numbers("static_sizes"))
        case "reshape":
            return source.reshape(numbers("static_sizes"))
        case "transpose":
            return source.transpose(numbers("permutation"))
        case "diagonal":
            return source.diagonal(0, -2, -1)
        case "strided":
            steps = np.tensordot(numbers("strides"), np.indices(numbers("sizes")), 1)
            return source[op.attributes["offset"].value + steps]
    assert kind == "slice"
    axes = zip(numbers("static_starts"), numbers("static_sizes"), numbers("steps"), strict=True)
    return source[np.ix_(*(start + step * np.arange(size) for start, size, step in axes))]


def run_op(op, operands):
    kind = op.name.removeprefix("dh.")
    match kind, operands:
        case "composite", _:
            return run_block(op.regions[0].blocks[0], operands)
        case "arith.constant", []:
            return [op.attributes["value"].value]
        case "constant", []:
            literal = op.attributes["value"]
            return [np.full(literal.type.shape, literal.get_splat_value().value)]
        case "add", [lhs, rhs]:
            return [lhs + rhs]
        case "alloc", [tensor]:
            return [Array.of(tensor)]
        case "read", [array]:
            return [array.read()]
        case "write", [tensor, array]:
            array.storage[array.positions] = tensor
            return []
        case _, [source, update, *sizes] if kind.startswith("update_"):
            copy = Array.of(source)
            copy.storage[take_view(kind.removeprefix("update_"), op, copy.positions, sizes)] = (
                update
            )
            return [copy.read()]
        case _, [Array(storage, positions), *sizes]:
            return [Array(storage, take_view(kind, op, positions, sizes))]
    return [take_view(kind, op, operands[0], operands[1:])]


def run_block(block, arguments):
    values = dict(zip(block.arguments, arguments, strict=True))
    *ops, terminator = (op.operation for op in block.operations)
    for op in ops:
        results = run_op(op, [values[operand] for operand in op.operands])
        values.update(zip(op.results, results, strict=True))
    return [values[operand] for operand in terminator.operands]


def observe(function):
    """The function's results, and what its arguments hold afterwards."""
    block = function.regions[0].blocks[0]
    rng = np.random.default_rng(0)
    arrays = [Array.of(rng.integers(2**40, size=shape)) for shape in ARGUMENT_SHAPES]
    arguments = [
        array.read() if isinstance(argument.type, ir.RankedTensorType) else array
        for array, argument in zip(arrays, block.arguments, strict=True)
    ]
    results = run_block(block, arguments)
    has_ties = "res_attrs" in function.attributes
    for attributes in reversed(list(function.attributes["res_attrs"])) if has_ties else []:
        if "dh.tied" in attributes:
            arrays[attributes["dh.tied"].value] = Array.of(results.pop())
    return [tensor.tolist() for tensor in [*results, *(array.read() for array in arrays)]]


def run_passes(text, passes):
    command = ["downhaul-opt", *passes.split(), "--mlir-print-op-generic"]
    return subprocess.run(command, input=text, text=True, check=True, stdout=subprocess.PIPE).stdout


def observe_all(generic_text):
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        # An unregistered op shows properties to Python only if they are written as attributes.
        text = re.sub(r'<\{name = "f"\}>|<(\{.*\})>(?= :)', r"\1", generic_text)
        module = ir.Module.parse(text)
        return [observe(function) for function in module.body.operations]


@pytest.fixture(scope="module")
def programs():
    text = "\n".join(Generator(seed).function(f"seed{seed}") for seed in range(PROGRAMS))
    return text, observe_all(run_passes(text, ""))


@pytest.mark.parametrize(
    ("passes", "removed"),
    [
        ("--dh-cse --canonicalize --dh-cse", []),
        ("--dh-inline --dh-cse", ["dh.composite"]),
        ("--dh-functionalize", ["dh.array"]),
        ("--dh-functionalize=remove=mutations --dh-cse", ["dh.write"]),
        ("--dh-graph-pipeline", ["dh.array", "dh.composite"]),
    ],
)
def test_meaning_is_kept(programs, passes, removed):
    text, expected = programs
    transformed = run_passes(text, passes)
    assert not [word for word in removed if word in transformed]
    pairs = enumerate(zip(observe_all(transformed), expected, strict=True))
    assert not [seed for seed, (after, before) in pairs if after != before]
