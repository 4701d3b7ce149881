"""Reads the types of a module's function."""

import re

from downhaul._mlir import ir
from downhaul.tracing.builder import ELEMENT_NAMES
from downhaul.tracing.sizes import DType

_SHAPED = re.compile(r"(?:tensor|!dh\.array)<((?:(?:\d+|\?)x)*)(\w+|complex<\w+>)>")


def main_function(module: ir.Operation) -> ir.Operation:
    return ir.SymbolTable(module)["main"].operation


def shape_and_dtype(kind: ir.Type) -> tuple[tuple[int, ...], DType] | None:
    """Of a ranked tensor or array, and otherwise None. A dynamic size is -1."""
    match = _SHAPED.fullmatch(str(kind))
    dtypes = {name: dtype for dtype, name in ELEMENT_NAMES.items()}
    if match is None or match[2] not in dtypes:
        return None
    sizes = match[1].split("x")[:-1]
    return tuple(-1 if size == "?" else int(size) for size in sizes), dtypes[match[2]]
