"""Makes MLIR ops. Types, attributes and locations are cached, as they cost more than the ops."""

import gc
import sys
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import cache, lru_cache
from types import CodeType, FrameType
from typing import Any

import numpy as np

from downhaul import _native
from downhaul._mlir import ir
from downhaul.errors import TraceError, UnsupportedError
from downhaul.locating import locate, user_frame
from downhaul.tracing.sizes import BOOL, DType, Shape, Size, check_shape, is_bfloat16

# bfloat16 joins these once a user shows it to `is_supported`.
ELEMENT_NAMES: dict[DType, str] = {
    BOOL: "i1",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
    **{np.dtype(f"complex{2 * bits}"): f"complex<f{bits}>" for bits in (32, 64)},
}
SUPPORTED_DTYPES = "bool, integers, floats of 16 to 64 bits, complex64 and complex128"

# Stands in a list of static sizes for one that is an operand.
DYNAMIC = -(2**63)

MAX_OPS = 200_000
_TOO_MANY_OPS = (
    f"the function makes more than {MAX_OPS:,} operations, with the loops that it unrolls"
)

ESCAPED = (
    "a traced array is used outside the call that made it, from which it has escaped; "
    "return it from the compiled or transformed function, loop body or branch instead"
)

# Rough figures for what the context holds. A trace's is for its names, and what passes add.
_BYTES_IN_ATTRIBUTE = 128
_BYTES_IN_TRACE = 1024
_MOST_GATHERED_BYTES = 1 << 19
_gathered_bytes = 0

_CACHE_SIZE = 4096
# In bytes of bytecode.
_LONG_CODE = 8192
_MOST_LINE_TABLES = 64
_line_tables: dict[tuple[bytes, int], list[int | None]] = {}
# If it is set, it gives the frames that an op's location names, the innermost first.
stack_finder = ContextVar[Callable[[], list[FrameType]] | None]("stack_finder", default=None)


def is_supported(dtype: DType) -> bool:
    if is_bfloat16(dtype) and dtype.isnative:
        ELEMENT_NAMES[dtype] = "bf16"
    return dtype in ELEMENT_NAMES


@cache
def context() -> ir.Context:
    """The MLIR context of all traces. Nothing may keep it, but through the IR that it keeps."""
    result = ir.Context()
    # A pool of threads would not survive a fork.
    result.enable_multithreading(False)
    _native.register_dialects(result)
    result.load_all_available_dialects()
    return result


def renew_context() -> None:
    """A context never frees its attributes, types and locations. So once it has gathered many, it
    is replaced, unless a graph or a program still has IR in it."""
    global _gathered_bytes
    _gathered_bytes += _BYTES_IN_TRACE
    if _gathered_bytes < _MOST_GATHERED_BYTES:
        return
    _gathered_bytes = 0
    for cached in (parsed_type, _shaped_type, parsed_attribute, integers_attribute, _location):
        cached.cache_clear()
    if _is_context_in_use() and gc.isenabled():
        gc.collect()
    if not _is_context_in_use():
        context.cache_clear()


def _is_context_in_use() -> bool:
    """Each piece of IR refers to it, besides the cache and this call."""
    return sys.getrefcount(context()) > 2


def _gather(size: int) -> None:
    global _gathered_bytes
    _gathered_bytes += _BYTES_IN_ATTRIBUTE + size


@lru_cache(_CACHE_SIZE)
def parsed_type(text: str) -> ir.Type:
    _gather(len(text))
    return ir.Type.parse(text, context())


def shaped_type(shape: Shape, dtype: DType, *, mutable: bool = False) -> ir.Type:
    return _shaped_type(_static_part(shape), dtype, mutable)


@lru_cache(_CACHE_SIZE)
def _shaped_type(shape: tuple[int, ...], dtype: DType, mutable: bool) -> ir.Type:
    check_shape(tuple(1 if size == DYNAMIC else size for size in shape), dtype)
    contents = "".join("?x" if size == DYNAMIC else f"{size}x" for size in shape)
    return parsed_type(f"{'!dh.array' if mutable else 'tensor'}<{contents}{ELEMENT_NAMES[dtype]}>")


def _static_part(sizes: Sequence[Size]) -> tuple[int, ...]:
    return tuple([size if type(size) is int else DYNAMIC for size in sizes])


def sizes_attribute(sizes: Sequence[Size]) -> ir.Attribute:
    return integers_attribute(_static_part(sizes))


@lru_cache(_CACHE_SIZE)
def parsed_attribute(text: str) -> ir.Attribute:
    _gather(len(text))
    return ir.Attribute.parse(text, context())


@lru_cache(_CACHE_SIZE)
def integers_attribute(values: tuple[int, ...]) -> ir.Attribute:
    _gather(8 * len(values))
    return ir.DenseI64ArrayAttr.get(list(values), context())


def string_attribute(text: str) -> ir.Attribute:
    return ir.StringAttr.get(text.encode(errors="backslashreplace"), context())


def elements_attribute(data: np.ndarray[Any, Any]) -> ir.Attribute:
    _gather(data.nbytes)
    kind = shaped_type(data.shape, data.dtype)
    if data.dtype == BOOL:
        bits = [parsed_attribute("true" if bit else "false") for bit in data.flat]
        return ir.DenseElementsAttr.get(bits, type=kind, context=context())
    return ir.DenseElementsAttr.get(data.ravel().view(np.uint8), type=kind, context=context())


def user_location() -> ir.Location:
    if (find_stack := stack_finder.get()) and (stack := find_stack()):
        own, *callers = map(_location_of, stack)
        _gather(0)
        return ir.Location.callsite(own, callers, context()) if callers else own
    return _location_of(user_frame())


def _location_of(frame: FrameType) -> ir.Location:
    code = frame.f_code
    line = frame.f_lineno if frame.f_lasti < _LONG_CODE else _lines_of(code)[frame.f_lasti // 2]
    return _location(code.co_filename, line or code.co_firstlineno, code.co_name)


def _lines_of(code: CodeType) -> list[int | None]:
    """That of each instruction. `f_lineno` searches from the start, and so does a code's hash."""
    key = code.co_linetable, code.co_firstlineno
    if (lines := _line_tables.get(key)) is None:
        if len(_line_tables) == _MOST_LINE_TABLES:
            _line_tables.clear()
        lines = _line_tables[key] = [position[0] for position in code.co_positions()]
    return lines


@lru_cache(_CACHE_SIZE)
def _location(filename: str, line: int, function: str) -> ir.Location:
    _gather(0)
    place = ir.Location.file(filename.encode(errors="backslashreplace"), line, 0, context())
    return ir.Location.name(function, place, context())


class Value:
    """An SSA value, and the builder of the block that defines it."""

    __slots__ = ("builder", "handle")

    def __init__(self, builder: "Builder", handle: ir.Value) -> None:
        self.builder = builder
        self.handle = handle


class Builder:
    """Appends ops to one block: the function's, or that of a body inside `parent`."""

    def __init__(
        self,
        owner: ir.Module | ir.Operation,
        block: ir.Block,
        parent: "Builder | None" = None,
        is_loop: bool = False,
    ) -> None:
        # The bindings know ops by address, and a handle that outlived its owner would invalidate
        # the next op made at that address. So each value keeps its owner alive, through this.
        self._owner = owner
        self.block = block
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_loop = is_loop
        # The `levels.Frame` of the transform whose body this is.
        self.frame: Any = None
        # Whether its values can still be used.
        self.is_open = True
        # Whether this loop may have taken as fixed an array that it went on to write.
        self.is_stale = False
        # The argument of the block that stands for each value from around it.
        self.captures: dict[Value, ir.Value] = {}
        # Pure values that are worth making only once, such as constants.
        self.memo: dict[Hashable, Any] = {}
        # The function's own builder counts for its bodies too.
        self.op_count = 0
        self._root: Builder | None = parent and (parent._root or parent)
        self._end = ir.InsertionPoint(block)

    def is_within(self, other: "Builder") -> bool:
        builder: Builder | None = self
        while builder is not None and builder is not other:
            builder = builder.parent
        return builder is other

    def create(
        self,
        name: str,
        operands: Sequence[Value],
        result: ir.Type | None,
        attributes: dict[str, ir.Attribute] | None = None,
        location: ir.Location | None = None,
    ) -> ir.Value:
        """Appends an op, by default at the user's current line, and gives its result if any."""
        results, handles = [] if result is None else [result], self.handles(operands)
        op = ir.Operation.create(
            name, results, handles, attributes, None, 0, location or user_location(), self._end
        )
        return op.result if results else None

    def create_with_regions(
        self,
        name: str,
        operands: Sequence[Value],
        results: list[ir.Type],
        regions: int,
        attributes: dict[str, ir.Attribute] | None = None,
    ) -> ir.Operation:
        handles = self.handles(operands)
        return ir.Operation.create(
            name, results, handles, attributes, None, regions, user_location(), self._end
        ).operation

    def copy(self, op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Operation:
        """Appends a clone with other operands. The bindings cannot read a complex constant."""
        clone = op.clone(ip=self._end).operation
        for position, operand in enumerate(operands):
            clone.operands[position] = operand
        return clone

    def handles(self, operands: Sequence[Value]) -> list[ir.Value]:
        """The operands of one more op."""
        root = self._root or self
        root.op_count += 1
        if root.op_count > MAX_OPS:
            raise too_many_ops()
        return [x.handle if x.builder is self else self._capture(x) for x in operands]

    def _capture(self, value: Value) -> ir.Value:
        if value not in self.captures:
            if not self.is_within(value.builder):
                raise escaped()
            self.captures[value] = self.block.add_argument(value.handle.type, user_location())
        return self.captures[value]


def too_many_ops() -> UnsupportedError:
    return UnsupportedError(_TOO_MANY_OPS)


def is_too_many_ops(problem: object) -> bool:
    return isinstance(problem, UnsupportedError) and str(problem).startswith(_TOO_MANY_OPS)


def escaped() -> TraceError:
    return locate(TraceError(ESCAPED))
