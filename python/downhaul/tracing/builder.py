"""Makes MLIR ops. Types, attributes and locations are cached, as they cost more than the ops."""

from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects._ods_common import _cext

from downhaul import _native
from downhaul.errors import TraceError, UnsupportedError, locate, user_frame
from downhaul.tracing.sizes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    Shape,
    Size,
    check_shape,
)

ELEMENT_NAMES = {BOOL: "i1", INT32: "i32", INT64: "i64", FLOAT32: "f32", FLOAT64: "f64"}

# Stands in a list of static sizes for one that is an operand.
DYNAMIC = -(2**63)

MAX_OPS = 200_000

_CACHE_SIZE = 4096


@cache
def context() -> ir.Context:
    """The MLIR context of all traces."""
    _cext.globals.append_dialect_search_prefix(__package__)
    result = ir.Context()
    _native.register_dialects(result)
    result.get_dialect_descriptor("dh")
    return result


@lru_cache(_CACHE_SIZE)
def parsed_type(text: str) -> ir.Type:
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
    return ir.Attribute.parse(text, context())


@lru_cache(_CACHE_SIZE)
def integers_attribute(values: tuple[int, ...]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(values), context())


def string_attribute(text: str) -> ir.Attribute:
    return ir.StringAttr.get(text.encode(errors="backslashreplace"), context())


def elements_attribute(data: np.ndarray[Any, Any]) -> ir.Attribute:
    kind = shaped_type(data.shape, data.dtype)
    if data.dtype == BOOL:
        bits = [parsed_attribute("true" if bit else "false") for bit in data.flat]
        return ir.DenseElementsAttr.get(bits, type=kind, context=context())
    return ir.DenseElementsAttr.get(data.ravel(), type=kind, context=context())


def user_location() -> ir.Location:
    frame = user_frame()
    return _location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


@lru_cache(_CACHE_SIZE)
def _location(filename: str, line: int, function: str) -> ir.Location:
    place = ir.Location.file(filename.encode(errors="backslashreplace"), line, 0, context())
    return ir.Location.name(function, place, context())


class Value:
    """An SSA value, and the builder of the block that defines it."""

    __slots__ = ("builder", "handle")

    def __init__(self, builder: "Builder", handle: ir.Value) -> None:
        self.builder = builder
        self.handle = handle


class Builder:
    """Appends ops to one block."""

    def __init__(self, module: ir.Module, block: ir.Block) -> None:
        # The bindings know ops by address, and a handle that outlived its module would invalidate
        # the next op made at that address. So each value keeps its module alive, through this.
        self._module = module
        self.block = block
        # Pure values that are worth making only once, such as constants.
        self.memo: dict[Hashable, Any] = {}
        self._op_count = 0
        self._end = ir.InsertionPoint(block)

    def create(
        self,
        name: str,
        operands: Sequence[Value],
        result: ir.Type | None,
        attributes: dict[str, ir.Attribute] | None = None,
        location: ir.Location | None = None,
    ) -> ir.Value:
        """Appends an op, by default at the user's current line, and gives its result if any."""
        self._op_count += 1
        if self._op_count > MAX_OPS:
            raise UnsupportedError(
                f"the function makes more than {MAX_OPS:,} operations, as its loops are unrolled; "
                "compile the body of the longest loop instead"
            )
        handles = []
        for operand in operands:
            if operand.builder is not self:
                raise escaped()
            handles.append(operand.handle)
        results = [] if result is None else [result]
        op = ir.Operation.create(
            name, results, handles, attributes, None, 0, location or user_location(), self._end
        )
        return op.result if results else None


def escaped() -> TraceError:
    return locate(
        TraceError(
            "a traced array is used outside the call that made it; "
            "return it from the compiled function instead"
        )
    )
