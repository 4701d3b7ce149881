"""The MLIR module of a program: its functions, and the declarations through which they call."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from downhaul._mlir import ir
from downhaul.export.description import Function
from downhaul.runtime.passes import operations
from downhaul.tracing.builder import context, parsed_attribute, string_attribute, user_location


def unused_symbols(taken: Collection[str]) -> Iterator[str]:
    names = itertools.chain(["main"], map("f{}".format, itertools.count(1)))
    return (name for name in names if name not in taken)


def add_function(module: ir.Module, symbol: str) -> ir.Operation:
    """A declaration, until it is given a block."""
    attributes = {
        "sym_name": string_attribute(symbol),
        "function_type": parsed_attribute("() -> ()"),
    }
    return ir.Operation.create(
        "func.func",
        attributes=attributes,
        regions=1,
        loc=user_location(),
        ip=ir.InsertionPoint(module.body),
    ).operation


def set_type(
    function: ir.Operation, inputs: Sequence[ir.Value], results: Sequence[ir.Value]
) -> None:
    kind = ir.FunctionType.get([x.type for x in inputs], [x.type for x in results], context())
    function.attributes["function_type"] = ir.TypeAttr.get(kind, context())


def declare(module: ir.Module, call: ir.Operation) -> None:
    declaration = add_function(module, callee_of(call))
    declaration.attributes["sym_visibility"] = string_attribute("private")
    set_type(declaration, call.operands, call.results)


def calls_in(operation: ir.Operation) -> Iterator[ir.Operation]:
    for region in operation.regions:
        for block in region.blocks:
            for each in block.operations:
                inner = each.operation
                yield from [inner] if inner.name == "func.call" else calls_in(inner)


def has_hidden_draws(operation: ir.Operation) -> bool:
    """Whether it uses the hidden generator, which functionalization makes an argument."""
    draws = (op for op in operations(operation) if op.name == "dh.random_bits")
    return any(all(ir.IndexType.isinstance(x.type) for x in op.operands) for op in draws)


def callee_of(call: ir.Operation) -> str:
    return str(ir.FlatSymbolRefAttr(call.attributes["callee"]).value)


def reachable(functions: Mapping[str, Function], entries: Sequence[str]) -> list[Function]:
    """Callers come before the functions that they call."""
    found = [functions[symbol] for symbol in entries]
    for function in found:
        found += (functions[call.function] for call in function.calls)
    return found


def symbols_of(functions: Sequence[Function]) -> list[str]:
    return [
        symbol
        for function in functions
        for symbol in (function.symbol, *(call.declaration for call in function.calls))
    ]


def extracted(modules: Sequence[ir.Module], functions: Sequence[Function]) -> ir.Module:
    """A new module with copies of these functions."""
    operations = {
        ir.StringAttr(each.operation.attributes["sym_name"]).value: each.operation
        for module in modules
        for each in module.body.operations
    }
    result = ir.Module.create(user_location())
    for symbol in symbols_of(functions):
        operations[symbol].clone(ip=ir.InsertionPoint(result.body))
    return result


def written_weights(functions: Sequence[Function]) -> list[str]:
    return [x.weight for each in functions for x in each.inputs if x.weight and x.is_written]
