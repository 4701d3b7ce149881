"""Makes a program of a .mlir file, whose `@main` takes and gives flat lists of arrays."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from downhaul import _native
from downhaul._mlir import ir, passmanager
from downhaul.cli.reporting import Failure
from downhaul.cli.values import NDArray, dtype_named
from downhaul.export import bytecode, constants, modules
from downhaul.export.description import (
    Computed,
    Description,
    Form,
    Formula,
    Function,
    Input,
    Kind,
    Leaf,
    Nest,
    Output,
    Parameter,
    Result,
)
from downhaul.export.program import Program
from downhaul.locating import describe_line
from downhaul.runtime.diagnostics import unescaped
from downhaul.runtime.signature import main_function, shape_and_dtype
from downhaul.runtime.wording import printable
from downhaul.tracing.builder import context, shaped_type

_EXAMPLE_SIZE = 2
_LEAF = Nest(Kind.LEAF)

type Attributes = dict[str, Any]


def read_module(path: str) -> ir.Module:
    """Verified, and with the shapes that follow from those of its arguments."""
    text = _read_text(path)
    with _locating(path):
        # `Module.parse` cannot be told the file's name.
        parsed = ir.Operation.parse(text, source_name=printable(path), context=context()).operation
        module = ir.Module.create(parsed.location)
        ops = [*parsed.regions[0].blocks[0]] if parsed.name == "builtin.module" else [parsed]
        for op in ops:
            module.body.append(op)
        _check_ops(module, path)
        _run("dh-infer-shapes", module.operation)
    return module


def check_passes(module: ir.Module, path: str, arguments: Sequence[NDArray] = ()) -> None:
    """In a traced graph, what these passes refuse would be the tracer's fault. Here it is not."""
    types = ",".join(str(shaped_type(each.shape, each.dtype)) for each in arguments)
    refinement = f"dh-infer-shapes{{argument-types={types}}}," if types else ""
    with _locating(path):
        _run(f"{refinement}dh-graph-pipeline,dh-fuse", module.operation.clone(ip=False).operation)


def as_program(module: ir.Module, path: str) -> Program:
    main = main_function(module.operation)
    for op in [each.operation for each in module.body if each.operation != main]:
        op.erase()
    signature = ir.FunctionType(ir.TypeAttr(main.attributes["function_type"]).value)
    given = _attributes(main, "arg_attrs", len(signature.inputs))
    returned = _attributes(main, "res_attrs", len(signature.results))
    ties = {each["dh.tied"].value: at for at, each in enumerate(returned) if "dh.tied" in each}
    untied = [at for at, each in enumerate(returned) if "dh.tied" not in each]
    names = _distinct([_name(each, f"arg{index}") for index, each in enumerate(given)])
    result_names, nest = _result_nest([returned[at] for at in untied])

    formulas: list[Formula] = []
    arguments, example_shapes = [], []
    for index, (name, kind) in enumerate(zip(names, signature.inputs, strict=True)):
        sizes, dtype = _array_type(kind, f"{path}: the argument {name}")
        shape: list[int | Computed] = []
        for axis, size in enumerate(sizes):
            shape.append(Computed(len(formulas)) if size is None else size)
            formulas += [Formula("size", (index, axis))] if size is None else []
        is_array = str(kind).startswith("!dh.array")
        if is_array and ties:
            raise Failure(f"{path}: @main has both tied results and the array argument {name}")
        is_written = is_array or index in ties
        arguments.append(Leaf(name, Form.ARRAY, dtype, tuple(shape), is_written=is_written))
        example_shapes.append(tuple(_EXAMPLE_SIZE if size is None else size for size in sizes))

    outputs, results = [], []
    for index, (name, at) in enumerate(zip(result_names, untied, strict=True)):
        if str(kind := signature.results[at]).startswith("!dh.array"):
            raise Failure(f"{path}: {name} must be a tensor, not {kind}")
        sizes, dtype = _array_type(kind, f"{path}: {name}")
        outputs.append(Output(dtype, sizes, tuple(range(len(sizes)))))
        results.append(Result(Leaf(name, Form.ARRAY, dtype, sizes), output=index))
    _reorder_results(main, signature, untied + [ties[index] for index in sorted(ties)])

    function = Function(
        symbol="main",
        name=Path(path).stem,
        parameters=tuple(Parameter(name, True, _LEAF) for name in names),
        arguments=tuple(arguments),
        example_shapes=tuple(example_shapes),
        example_numbers=(),
        formulas=tuple(formulas),
        constraints=(),
        inputs=tuple(Input(argument=index) for index in range(len(names))),
        outputs=tuple(outputs),
        returned=nest,
        results=tuple(results),
        calls=(),
        draws=modules.has_hidden_draws(main),
        is_torch=False,
        is_differentiable=False,
    )
    return Program(module, Description((function,), ("main",), ()), {})


def _read_text(path: str) -> str:
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Failure(f"{path} must be text in UTF-8, but has {error}") from None
    if "\0" in text:
        raise Failure(f"{path} must be text in UTF-8, but has null bytes, as UTF-16 would")
    if fault := _native.find_text_fault(text.encode()):
        raise Failure(f"{path}:{fault[0]}: {fault[1]}")
    return text


def _run(passes: str, module: ir.Operation) -> None:
    passmanager.PassManager.parse(f"builtin.module({passes})", context()).run(module)


@contextmanager
def _locating(path: str) -> Iterator[None]:
    try:
        yield
    except ir.MLIRError as error:
        first = error.error_diagnostics[0]
        place = re.search(r'"([^"]*)":(\d+):(\d+)', str(first.location))
        if "single top-level operation" in first.message:
            raise Failure(f"{path} must hold exactly one module or function") from None
        if place is None:
            raise Failure(f"{path}: {first.message}") from None
        if (file := unescaped(place[1])) == printable(path):
            raise Failure(f"{path}:{place[2]}:{place[3]}: {first.message}") from None
        raise Failure(f"{path}: {first.message}{describe_line(file, int(place[2]))}") from None


def _check_ops(module: ir.Module, path: str) -> None:
    names = bytecode.op_names(module.operation) - {"builtin.module", "func.func", "func.return"}
    if foreign := [name for name in names if not name.startswith(("dh.", "arith."))]:
        raise Failure(f"{path} holds {min(foreign)}; only the stages 'input' and 'graph' are read")
    symbols = ir.SymbolTable(module.operation)
    main = symbols["main"].operation if "main" in symbols else None
    if main is None or main.name != "func.func" or len(main.regions[0].blocks) != 1:
        raise Failure(f"{path} does not define the function @main")


def _attributes(main: ir.Operation, name: str, count: int) -> list[Attributes]:
    if name not in main.attributes:
        return [{}] * count
    found = map(ir.DictAttr, ir.ArrayAttr(main.attributes[name]))
    return [{each[i].name: each[i].attr for i in range(len(each))} for each in found]


def _name(attributes: Attributes, default: str) -> str:
    if "dh.name" not in attributes:
        return "random_state" if "dh.random_state" in attributes else default
    return attributes["dh.name"].value_bytes.decode(errors="backslashreplace") or default


def _result_nest(results: list[Attributes]) -> tuple[list[str], Nest]:
    leaves = (_LEAF,) * len(results)
    if any("dh.name" in each for each in results):
        names = _distinct([_name(each, f"result{at}") for at, each in enumerate(results)])
        keys = tuple(filter(None, map(constants.constant_of, names)))
        return names, Nest(Kind.DICT, keys=keys, children=leaves)
    if len(results) == 1:
        return ["result"], _LEAF
    return [f"result[{at}]" for at in range(len(results))], Nest(Kind.TUPLE, children=leaves)


def _distinct(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}.{at}" for at, name in enumerate(names)]


def _array_type(kind: ir.Type, what: str) -> tuple[tuple[int | None, ...], str]:
    if str(kind).endswith("bf16>"):
        dtype_named("bfloat16")
    if (found := shape_and_dtype(kind)) is None:
        raise Failure(f"{what} must be a tensor or array of known rank, not {kind}")
    return tuple(None if size == -1 else size for size in found[0]), found[1].name


def _reorder_results(main: ir.Operation, signature: ir.FunctionType, order: list[int]) -> None:
    *_, end = main.regions[0].blocks[0]
    for at, value in enumerate([end.operands[each] for each in order]):
        end.operands[at] = value
    types = [signature.results[each] for each in order]
    kind = ir.FunctionType.get(signature.inputs, types, context())
    main.attributes["function_type"] = ir.TypeAttr.get(kind, context())
    if "res_attrs" in main.attributes:
        del main.attributes["res_attrs"]
