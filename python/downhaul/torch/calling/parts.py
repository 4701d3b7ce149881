"""The graphs that compilers are given: functions from a flat list of tensors to new ones.

Passes make them out of a trace. A part has no views or nests among its results. Its numbers and its
random state are tensors like its other arguments, and it writes to some of those in place.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from downhaul import _native
from downhaul._mlir import ir
from downhaul._native import StepKind
from downhaul.runtime import compiler
from downhaul.runtime.graph import Graph
from downhaul.runtime.passes import module_of, run_passes
from downhaul.runtime.signature import main_function, shape_and_dtype
from downhaul.torch.calling import tensors
from downhaul.torch.values.dtypes import to_torch
from downhaul.tracing import layout
from downhaul.tracing.builder import DYNAMIC, Builder, Value, context, string_attribute
from downhaul.tracing.capture.program import Guards, Phase, Program, Slots, Source, Transfer
from downhaul.tracing.capture.tracer import TracedCall, static_sizes
from downhaul.tracing.results import Notes, Placement, TracedModule
from downhaul.tracing.sizes import DType, Shape, describe, is_static
from downhaul.tracing.symbolic import Symbol, SymbolicSize
from downhaul.tracing.trace import Input

# As in --dh-graph-pipeline, short of the passes that change a signature.
SIMPLIFY = (
    "dh-expand-transforms,dh-inline,dh-cse,canonicalize{top-down=true region-simplify=disabled},"
    "dh-infer-shapes,dh-cse"
)


def compile_part(graph: Graph, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """For the device that its tensors are on."""
    return graph.compile("cpu" if graph._traced.program.device is None else "cuda")


def functional(traced: TracedCall) -> ir.Module:
    """A trace's module with no writes. It returns the blocks, and then the written arguments."""
    module = run_passes(traced.module.module.operation, "dh-infer-shapes,dh-functionalize")
    _order_results(module)
    return module


def option(name: str, numbers: Iterable[int]) -> str:
    listed = ",".join(map(str, numbers))
    return f"{name}={listed}" if listed else ""


def functions(module: ir.Module) -> list[ir.Module]:
    """Each in a module of its own, as its `@main`."""
    modules = [module_of([op.operation]) for op in module.body]
    for each in modules:
        each.body.operations[0].attributes["sym_name"] = string_attribute("main")
    return modules


def partition(joint: Graph, strategy: str) -> tuple[Graph, Graph]:
    if not isinstance(joint, Graph) or not any(_marked(joint._module, "res_attrs", "dh.backward")):
        raise TypeError("dh.partition needs the joint graph that a partition_fn is given")
    sizes = [
        next(iter(size.symbols())).number
        for each in joint._traced.module.inputs
        for size in each.shape
        if isinstance(size, SymbolicSize)
    ]
    passes = f"dh-partition{{strategy={strategy} {option('example-sizes', sizes)}}}"
    device = joint._traced.program.device
    with compiler.lock:
        forward, backward = functions(run_passes(joint._module, passes))
        return (
            as_graph(
                forward, f"the forward pass of {joint._name}", device, joint._traced.module.notes
            ),
            as_graph(backward, f"the backward pass of {joint._name}", device),
        )


def shared_arguments(module: ir.Operation) -> list[int]:
    """Which arguments of the whole function a part's first ones are."""
    found = _marked(module, "arg_attrs", "dh.argument")
    return [ir.IntegerAttr(each).value for each in found if each is not None]


def as_graph(
    module: ir.Module,
    name: str,
    device: int | None,
    notes: Notes | None = None,
    shapes: Sequence[Sequence[int]] = (),
) -> Graph:
    """`shapes` are those of the first arguments in a typical call."""
    _order_results(module)
    function = main_function(module.operation)
    body = function.regions[0].blocks[0]
    ties = _marked(module.operation, "res_attrs", "dh.tied")
    written = {ir.IntegerAttr(each).value for each in ties if each is not None}
    inputs = tuple(_inputs(module, written, shapes))
    returned = list(body.operations[len(body.operations) - 1].operands)
    blocks = tuple(_type_of(value) for value in returned[: len(returned) - len(written)])
    results = tuple(
        Placement(None, block, 0, None, shape, dtype, layout.dense_strides(shape), True)
        for block, (shape, dtype) in enumerate(blocks)
    )
    traced = TracedModule(module, inputs, blocks, results, (), False, notes or Notes())
    return Graph(module.operation, TracedCall(traced, _program(traced, device)), name)


def _marked(module: ir.Operation, side: str, name: str) -> list[ir.Attribute | None]:
    """An attribute of each argument, or of each result."""
    attributes = main_function(module).attributes
    signature = ir.FunctionType(ir.TypeAttr(attributes["function_type"]).value)
    if side not in attributes:
        return [None] * len(signature.inputs if side == "arg_attrs" else signature.results)
    described = map(ir.DictAttr, ir.ArrayAttr(attributes[side]))
    return [each[name] if name in each else None for each in described]  # noqa: SIM401


def _order_results(module: ir.Module) -> None:
    function = main_function(module.operation)
    if "res_attrs" not in function.attributes:
        return
    views, ties = (_marked(module.operation, "res_attrs", name) for name in ("dh.view", "dh.tied"))
    order = sorted(
        (index for index, view in enumerate(views) if view is None),
        key=lambda index: ties[index] is not None,
    )
    body = function.regions[0].blocks[0]
    end = body.operations[len(body.operations) - 1]
    values = [end.operands[index] for index in order]
    ir.Operation.create("func.return", [], values, loc=end.location, ip=ir.InsertionPoint(end))
    end.erase()
    described = ir.ArrayAttr(function.attributes["res_attrs"])
    signature = ir.FunctionType.get(
        [x.type for x in body.arguments], [x.type for x in values], context()
    )
    function.attributes["function_type"] = ir.TypeAttr.get(signature, context())
    function.attributes["res_attrs"] = ir.ArrayAttr.get([described[i] for i in order], context())


def _symbol(example: int = 1) -> SymbolicSize:
    return SymbolicSize({(Symbol(example, True, None),): 1})


def _type_of(value: ir.Value, example: Sequence[int] | None = None) -> tuple[Shape, DType]:
    typed = shape_and_dtype(value.type)
    assert typed is not None
    sizes = zip(typed[0], example or [1] * len(typed[0]), strict=True)
    return tuple(_symbol(typical) if size < 0 else size for size, typical in sizes), typed[1]


def _inputs(
    module: ir.Module, written: set[int], shapes: Sequence[Sequence[int]]
) -> Iterator[Input]:
    body = main_function(module.operation).regions[0].blocks[0]
    builder = Builder(module, body)
    names, strides, cotangents, states = (
        _marked(module.operation, "arg_attrs", f"dh.{name}")
        for name in ("name", "strides", "backward", "random_state")
    )
    for index, argument in enumerate(body.arguments):
        shape, dtype = _type_of(argument, shapes[index] if index < len(shapes) else None)
        steps = layout.dense_strides(shape)
        if strides[index] is not None:
            given = ir.DenseI64ArrayAttr(strides[index])
            steps = tuple(_symbol() if step == DYNAMIC else step for step in given)
        if names[index] is not None:
            name = ir.StringAttr(names[index]).value
        elif states[index] is not None:
            name = "random_state"
        else:
            name = f"{'kept' if cotangents[index] is None else 'cotangent'}{index}"
        yield Input(index, name, shape, dtype, steps, Value(builder, argument), index in written)


def _program(traced: TracedModule, device: int | None) -> Program:
    guards, epilogue, slots = Guards(), Phase(), Slots()
    count = len(traced.inputs)
    guards.guard(StepKind.GUARD_SIGNATURE, None, (count, ()), f"there are {count} arguments")
    arrays = [_take(guards, each, device) for each in traced.inputs]
    written = [arrays[each.index] for each in traced.inputs if each.written]
    if written:
        others = [arrays[each.index] for each in traced.inputs if not each.written]
        found = guards.call(_native.overlaps, guards.constant(len(written)), *written, *others)
        guards.guard(StepKind.GUARD_VALUE, found, (), "no written tensor overlaps another")
    blocks = [Source() for _ in traced.blocks]
    results = [epilogue.call(tensors.as_tensor, block) for block in blocks]
    returned = epilogue.call(_native.make_tuple, *results)
    checks = guards.numbered(slots)
    slots.fill(blocks)
    return Program(
        guards=checks,
        prologue=(),
        inputs=tuple((slots[array], 0) for array in arrays),
        results=tuple((dtype, static_sizes(shape)) for shape, dtype in traced.blocks),
        epilogue=epilogue.numbered(slots),
        returned=slots[returned],
        releases_gil=True,
        transfers=tuple(Transfer(each.dtype, each.written) for each in traced.inputs),
        device=device,
        device_arrays=() if device is None else tuple(slots[array] for array in arrays),
        draw_count=0,
    )


def _take(guards: Guards, argument: Input, device: int | None) -> Source:
    """Loads an argument as an array, and guards all that compiled code assumes of it."""
    tensor = guards.load(Source(argument.name), StepKind.ARGUMENT, (), argument.index)
    array = guards.call(tensors.as_array, tensor)
    place = f"{argument.name} is a tensor on {'the CPU' if device is None else f'cuda:{device}'}"
    kind = np.ndarray if device is None else _native.DeviceArray
    guards.guard(StepKind.GUARD_TYPE, array, kind, place)
    if device is not None:
        index = guards.load(Source(), StepKind.ATTRIBUTE, [array], "device")
        guards.guard(StepKind.GUARD_VALUE, index, device, place)

    shape, strides, dtype = *map(static_sizes, (argument.shape, argument.strides)), argument.dtype
    condition = f"{argument.name} is {describe(dtype, shape)}, strides {strides}".replace("-1", "?")
    if is_static(argument.shape + argument.strides) and 0 not in shape:
        in_bytes = [stride * dtype.itemsize for stride in strides]
        model = np.lib.stride_tricks.as_strided(np.empty(1, dtype), shape, in_bytes)
        guards.guard(StepKind.GUARD_LAYOUT, array, _native.layout_key(model), condition)
    else:
        is_dense = layout.is_always_dense(argument.shape, argument.strides)
        fits = partial(_fits, to_torch(dtype), shape, None if is_dense else strides)
        guards.guard(StepKind.GUARD_VALUE, guards.call(fits, tensor), True, condition)
    return array


def _fits(dtype: Any, shape: Sequence[int], strides: Sequence[int] | None, tensor: Any) -> bool:
    sizes = zip(shape, tensor.shape, strict=True)
    if tensor.dtype != dtype or any(wanted not in (-1, size) for wanted, size in sizes):
        return False
    if strides is None or tensor.numel() == 0:
        return bool(tensor.is_contiguous())
    axes = zip(strides, tensor.stride(), tensor.shape, strict=True)
    return all(size == 1 or wanted in (-1, stride) for wanted, stride, size in axes)
