"""Compiles MLIR text and calls it on NumPy arrays, for tests of the back end."""

import numpy as np

from downhaul import _native
from downhaul._mlir import ir
from downhaul._native import StepKind
from downhaul.runtime import compiler
from downhaul.runtime.dispatcher import Dispatcher
from downhaul.runtime.signature import main_function, shape_and_dtype
from downhaul.tracing.builder import context
from downhaul.tracing.capture.program import Program, Step


def compile_text(text):
    """A function from an array for each argument of `@main` to the list of its results.

    Results that are `dh.tied` or `dh.view` are left out. Sizes may be dynamic. An argument must
    have the strides of its `dh.strides`, or else be row-major.
    """
    module = ir.Module.parse(text, context())
    main = main_function(module.operation)
    signature = ir.FunctionType(ir.TypeAttr(main.attributes["function_type"]).value)
    inputs = [shape_and_dtype(kind) for kind in signature.inputs]
    attributes = [{}] * len(signature.results)
    if "res_attrs" in main.attributes:
        attributes = [ir.DictAttr(each) for each in ir.ArrayAttr(main.attributes["res_attrs"])]
    results = [
        shape_and_dtype(kind)[::-1]
        for kind, marks in zip(signature.results, attributes, strict=True)
        if "dh.tied" not in marks and "dh.view" not in marks
    ]
    end = len(inputs) + len(results)
    program = Program(
        guards=tuple(Step(StepKind.ARGUMENT, (), index) for index in range(len(inputs))),
        prologue=(),
        inputs=tuple((index, 0) for index in range(len(inputs))),
        results=tuple(results),
        epilogue=(Step(StepKind.CALL, tuple(range(len(inputs), end)), _native.make_list),),
        returned=end,
        releases_gil=True,
        transfers=(),
        device=None,
        device_arrays=(),
        draw_count=0,
    )
    dispatcher = Dispatcher()
    dispatcher._add(compiler.compile_module(module.operation, "main"), program)

    def run(*arrays):
        arrays = [np.asarray(array) for array in arrays]
        for array, (shape, dtype) in zip(arrays, inputs, strict=True):
            assert array.dtype == dtype
            assert all(size in (-1, real) for size, real in zip(shape, array.shape, strict=True))
        return dispatcher(*arrays)

    return run
