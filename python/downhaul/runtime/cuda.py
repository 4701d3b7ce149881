"""What calling code on a GPU adds to compiling it."""

import math

from downhaul import _native
from downhaul._mlir import ir
from downhaul.errors import UnsupportedError
from downhaul.locating import locate
from downhaul.runtime.signature import main_function
from downhaul.tracing.builder import context
from downhaul.tracing.capture.program import Program
from downhaul.tracing.capture.tracer import TracedCall
from downhaul.tracing.layout import may_repeat_elements
from downhaul.tracing.sizes import is_static
from downhaul.tracing.trace import Input


def device_arch(device: int | None = None) -> str:
    """That of a device, by default the first. A `DeviceError` says why it cannot be used."""
    return f"sm_{_native.device_capability(device or 0)}"


def check_on_host(program: Program) -> None:
    if program.device is not None:
        raise locate(
            UnsupportedError(
                f"the graph was traced with arrays on cuda:{program.device}, so its target must be "
                "'cuda'"
            )
        )


def pack_sparse_inputs(traced: TracedCall) -> Program:
    """Has the module take sparse views on the host as row-major, and gives its new program.

    Their elements alone then go to the device, and not all that lies between them.
    """
    program, attributes = traced.program, main_function(traced.module.module.operation).attributes
    transfers, described = list(program.transfers), list(ir.ArrayAttr(attributes["arg_attrs"]))
    on_device = set(program.device_arrays)
    for each in traced.module.inputs:
        if program.inputs[each.index][0] not in on_device and _is_sparse(each):
            transfers[each.index] = transfers[each.index]._replace(is_packed=True)
            old = ir.DictAttr(described[each.index])
            kept = {x.name: x.attr for x in map(old.__getitem__, range(len(old)))}
            del kept["dh.strides"]
            described[each.index] = ir.DictAttr.get(kept, context())
    attributes["arg_attrs"] = ir.ArrayAttr.get(described, context())
    return program._replace(transfers=tuple(transfers))


def _is_sparse(array: Input) -> bool:
    """Whether at most half of the memory that it spans is its own."""
    if not is_static(array.shape + array.strides) or 0 in array.shape:
        return False
    if array.written and may_repeat_elements(array.shape, array.strides):
        return False
    shape, strides = [*map(int, array.shape)], [*map(int, array.strides)]
    span = 1 + sum(abs(stride) * (size - 1) for size, stride in zip(shape, strides, strict=True))
    return 2 * math.prod(shape) <= span
