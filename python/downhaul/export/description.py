"""All that a program knows besides its MLIR module and its weights, as plain data.

The module has a function of tensors for the program, and one for each call of a preserved
boundary. They call each other through declarations, which the description binds to functions, so
that a replacement changes no code of its caller's.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Constant(NamedTuple):
    """A Python value that is part of the code, such as `Constant("float", "0.5")`."""

    type: str
    text: str


class Formula(NamedTuple):
    """A number that follows from the arguments.

    The operands of "size" are an argument and an axis, and that of "number" is an argument.
    "constant" has none. Those of the other operations are earlier formulas.
    """

    operation: str
    operands: tuple[int, ...] = ()
    constant: Constant | None = None


class Computed(NamedTuple):
    """The value of a function's formula with this index."""

    formula: int


type Extent = int | Computed


class Constraint(NamedTuple):
    """A formula's value in all calls that the code serves, and the "file:line" that needs it."""

    formula: int
    expected: Constant
    location: str


class Form(Enum):
    """What kind of Python object a leaf is."""

    ARRAY = "array"
    # One of NumPy's.
    SCALAR = "scalar"
    # A Python number that is known before the code runs.
    NUMBER = "number"
    # A Python number that is computed from arrays.
    ITEM = "item"


class Leaf(NamedTuple):
    """An array or number in a nest. `dtype` is NumPy's name, or "bfloat16"."""

    name: str
    form: Form
    dtype: str
    # None for a size that depends on data.
    shape: tuple[Extent | None, ...] = ()
    # Of a `Form.NUMBER`.
    value: Computed | None = None
    is_written: bool = False


class Kind(Enum):
    LEAF = "leaf"
    CONSTANT = "constant"
    TUPLE = "tuple"
    LIST = "list"
    DICT = "dict"
    NAMED_TUPLE = "named tuple"
    # A dataclass or another object, by its attributes.
    RECORD = "record"
    # A dataclass that is also a dict of its fields that are not None.
    MAPPING = "mapping"


class Nest(NamedTuple):
    """Containers, with leaves that are numbered from left to right."""

    kind: Kind
    class_name: str = ""
    keys: tuple[Constant, ...] = ()
    children: tuple[Nest, ...] = ()
    constant: Constant | None = None


class Parameter(NamedTuple):
    """One of the original's. Those of `*args` are named "args[0]" and so on."""

    name: str
    is_positional: bool
    # What the function was traced with, which is the default if the example did not pass it.
    nest: Nest
    is_optional: bool = False
    # How the example passed it, if not by position.
    is_keyword: bool = False
    is_omitted: bool = False


class Input(NamedTuple):
    """What an argument of an MLIR function is given: exactly one of the first three."""

    argument: int | None = None
    weight: str | None = None
    formula: int | None = None
    # Of a weight, whose type is then `!dh.array`.
    is_written: bool = False


class View(NamedTuple):
    """One of the dialect's view ops, named without "dh."."""

    operation: str
    shape: tuple[Extent, ...]
    # Of a slice.
    starts: tuple[Extent, ...] = ()
    # A slice's steps, or a transposition's axes.
    steps: tuple[int, ...] = ()


class Output(NamedTuple):
    """A result of an MLIR function, and the order of eager's axes in memory."""

    dtype: str
    shape: tuple[Extent | None, ...]
    order: tuple[int, ...]


class Result(NamedTuple):
    """A returned leaf: views of an output or of an argument, unless it is a `Form.NUMBER`."""

    leaf: Leaf
    output: int | None = None
    argument: int | None = None
    views: tuple[View, ...] = ()


class Call(NamedTuple):
    """A `func.call` of `declaration`, which stands for `function`.

    It takes a tensor for each argument but the `Form.NUMBER`s. It gives one for each such result,
    and then what each written argument holds. The formulas of these leaves are the caller's.
    """

    path: str
    declaration: str
    function: str
    arguments: tuple[Leaf, ...]
    results: tuple[Leaf, ...]
    # Whether the caller differentiates it.
    is_differentiated: bool = False
    # Whether the caller writes to memory that a result shares with another leaf.
    relies_on_aliasing: bool = False


class Function(NamedTuple):
    """An MLIR function. It gives its outputs, and then what each written argument holds."""

    symbol: str
    # The original's name, or the path of a boundary.
    name: str
    parameters: tuple[Parameter, ...]
    # The leaves of the parameters, and the shape of each in the example.
    arguments: tuple[Leaf, ...]
    example_shapes: tuple[tuple[int, ...], ...]
    # The value that each `Form.NUMBER` among them had.
    example_numbers: tuple[Constant, ...]
    formulas: tuple[Formula, ...]
    constraints: tuple[Constraint, ...]
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    returned: Nest
    results: tuple[Result, ...]
    calls: tuple[Call, ...]
    # Whether it draws random numbers, or a function that it calls does.
    draws: bool
    # Whether it is PyTorch code, and so takes its seeds from PyTorch where that is imported.
    is_torch: bool
    # Whether the derivatives of its ops are those of the original.
    is_differentiable: bool


class Description(NamedTuple):
    # Callers come before the functions that they call.
    functions: tuple[Function, ...]
    # The functions that a call may go to. It goes to the first that takes its arguments.
    entries: tuple[str, ...]
    # The names of the weights that are no parameters of a module, but its buffers.
    buffers: tuple[str, ...]
    # Functions that nothing calls: a boundary of the same name, traced with fewer arguments.
    alternatives: tuple[str, ...] = ()
