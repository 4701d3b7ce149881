"""`dh.boundary`, and the call that an exported function makes in place of a boundary's code."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from downhaul._mlir import ir
from downhaul.errors import TraceError
from downhaul.export import aliasing, modules, nests, parameters, signatures
from downhaul.export.description import Call, Form, Function
from downhaul.export.formulas import Values
from downhaul.export.front_ends import Held
from downhaul.export.nests import Parts
from downhaul.export.recording import Example, Recorded, Recorder, Subject
from downhaul.export.splicing import result_tensor, result_type
from downhaul.locating import locate
from downhaul.tracing import levels, messages
from downhaul.tracing.builder import Value, context
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.storage import Array
from downhaul.tracing.trace import current_trace, is_tracing
from downhaul.transforms.transformed import FunctionWrapper


class Boundary(FunctionWrapper):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        name, function = self._parts
        if not is_tracing():
            return function(*args, **kwargs)
        call = partial(current_scope().call, function)
        if recorder := Recorder.current():
            return cross(recorder, name, function, call, *args, **kwargs)
        return call(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<dh.boundary {self._parts[0]!r} of {self._parts[1]!r}>"


def boundary(name: str, f: Callable[..., Any]) -> Callable[..., Any]:
    """A function like `f` whose calls `dh.export` keeps apart, as the submodule `name`."""
    if type(name) is not str or not name:
        raise locate(TypeError(f"dh.boundary needs a name, not {name!r}"))
    if messages.has_values(name):
        raise locate(TraceError("the name of a boundary cannot depend on a traced value"))
    return Boundary("boundary", name, f)


def cross(
    recorder: Recorder,
    path: str,
    original: Callable[..., Any],
    call: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Records `call` as a function of its own, with the signature of `original`, and calls that."""
    library, caller = recorder.library, recorder.open[-1]
    parts = Parts(library.is_parameter, path)
    taken = parameters.take_apart(original, (args, kwargs), parts)
    arguments = [each for each in map(library.held, parts.leaves) if each]
    examples = [*map(Example.like, parts.names, arguments)]
    recorded = recorder.record(Subject(path, call, taken, examples, parts.originals, True))
    function = recorded.function
    values = signatures.check(function, arguments)
    aliasing.refuse_overlap(
        function.arguments, arguments, *_weights_among(recorder, function, arguments)
    )

    declaration = next(recorder.symbols)
    results = _emit_call(recorder, declaration, recorded, arguments, values)
    caller.calls[declaration] = Call(
        path,
        declaration,
        function.symbol,
        tuple(
            caller.leaf(x.name, y, x.is_written)
            for x, y in zip(function.arguments, arguments, strict=True)
        ),
        tuple(caller.leaf(x.leaf.name, y) for x, y in zip(function.results, results, strict=True)),
        is_differentiated=any(
            frame.level.kind in levels.DIFFERENTIATING for frame in levels.frames()
        ),
    )

    def note_aliasing() -> None:
        caller.calls[declaration] = caller.calls[declaration]._replace(relies_on_aliasing=True)

    _restore_aliasing(function, arguments, results, values, note_aliasing)
    return nests.build(function.returned, map(library.made, results), iter(recorded.originals))


def _weights_among(
    recorder: Recorder, function: Function, arguments: Sequence[Held]
) -> tuple[dict[str, Array], set[str]]:
    """The arguments that are also weights of the function's, and the names of those it writes."""
    called = modules.reachable(recorder.functions, [function.symbol])
    used = {each.weight for callee in called for each in callee.inputs}
    inputs = (x.value for x in arguments if x.form is Form.ARRAY and x.value.storage.input)
    named = {recorder.weight_name(array.storage.input): array for array in inputs}
    found = {name: array for name, array in named.items() if name in used}
    return found, found.keys() & modules.written_weights(called)


def _emit_call(
    recorder: Recorder, declaration: str, recorded: Recorded, arguments: list[Held], values: Values
) -> list[Held]:
    """Its results are all new arrays, so that those of a replacement can take their place."""
    builder, function = current_trace().builder, recorded.function
    leaves = [each.leaf for each in function.results]
    written = [(x, y) for x, y in zip(function.arguments, arguments, strict=True) if x.is_written]
    given = [leaf for leaf in leaves if leaf.form is not Form.NUMBER] + [x for x, _ in written]
    operands = [each.value.read() for each in arguments if each.form is not Form.NUMBER]
    types = [result_type(leaf.dtype, leaf.shape, values) for leaf in given]
    callee = {"callee": ir.FlatSymbolRefAttr.get(declaration, context())}
    call = builder.create_with_regions("func.call", operands, types, 0, callee)
    tensors = (
        result_tensor(Value(builder, handle), leaf.dtype, leaf.shape, values, recorder.library)
        for handle, leaf in zip(call.results, given, strict=True)
    )
    results = []
    for leaf, order in zip(leaves, recorded.orders, strict=True):
        value = values[leaf.value.formula] if leaf.value else Array.holding(next(tensors), order)
        results.append(Held(leaf.form, value))
    for (_, held), contents in zip(written, tensors, strict=True):
        held.value.write(contents)
    return results


def _restore_aliasing(
    function: Function,
    arguments: Sequence[Held],
    results: Sequence[Held],
    values: Values,
    tell: Callable[[], None],
) -> None:
    pairs = [*zip(function.results, results, strict=True)]
    wholes = {x.output: held.value for x, held in pairs if x.output is not None and not x.views}
    for result, held in pairs:
        if result.argument is not None:
            whole = arguments[result.argument].value
        else:
            whole = wholes.get(result.output) if result.output is not None else held.value
        if whole is None:
            reason = f"cannot export a write to {result.leaf.name} of {function.name!r}"
            aliasing.refuse_writes(held.value, f"{reason}, which shares memory with another result")
        elif whole is not held.value:
            view = partial(aliasing.viewed, whole, result.views, values)
            aliasing.keep_in_step(held.value, whole, view, tell)
