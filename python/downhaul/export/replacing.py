"""`Program.replace`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from downhaul.errors import ShapeError, UnsupportedError, locate
from downhaul.export import constants, modules, naming, nests, signatures
from downhaul.export.description import Call, Computed, Form, Function
from downhaul.export.exporting import module_of, record, written_weights
from downhaul.export.formulas import Values
from downhaul.export.naming import Weights
from downhaul.export.program import Program, assemble
from downhaul.export.recording import Example, Recorder, Subject
from downhaul.runtime import compiler


def replace(program: Program, path: str, f: Callable[..., Any]) -> Program:
    """Traces `f` once for each call of the boundary, and binds those calls to what that gives."""
    if not callable(f):
        raise TypeError(f"replace needs a callable, not a {type(f).__name__}")
    program._callees(path)
    description = program._description
    kept = _callers(program, path)
    calls = [call for function in kept for call in function.calls if call.path == path]
    originals = [program._functions[call.function] for call in calls]
    used = {each.weight for function in kept for each in function.inputs}
    used_before = {each.weight for function in description.functions for each in function.inputs}
    weights = {
        name: array
        for name, array in program.weights.items()
        if name in used or not (name in used_before or name.startswith(f"{path}."))
    }

    taken = set(modules.symbols_of(description.functions))
    recorder, made = _traced(f, originals, partial(Weights, f"{path}.", weights), taken)
    for call, original, replacement in zip(calls, originals, made, strict=True):
        _check(call, original, replacement, compiler.name_of(f))

    bound = {call.declaration: x.symbol for call, x in zip(calls, made, strict=True)}
    rebound = {
        function.symbol: function._replace(
            calls=tuple(
                x._replace(function=bound.get(x.declaration, x.function)) for x in function.calls
            )
        )
        for function in kept
    }
    functions = modules.reachable(rebound | recorder.functions, description.entries)
    weights = naming.with_own_copies(weights | recorder.weights.arrays, written_weights(functions))
    buffers = dict.fromkeys([*description.buffers, *recorder.weights.buffers])
    sources = [program._module, recorder.module]
    return assemble(sources, functions, description.entries, weights, [*buffers])


def _callers(program: Program, path: str) -> list[Function]:
    """The functions that stay."""
    found = list(program._entries)
    for function in found:
        found += (program._functions[x.function] for x in function.calls if x.path != path)
    return found


def _examples(function: Function) -> list[Example]:
    examples = []
    for leaf, measure in zip(function.arguments, _measures(function), strict=True):
        dtype = constants.dtype_of(leaf.dtype)
        if leaf.form is Form.NUMBER:
            sizes, is_symbolic = (measure,), [type(measure) is int]
        else:
            sizes, is_symbolic = measure, [isinstance(each, Computed) for each in leaf.shape]
        examples.append(Example(leaf.name, leaf.form, dtype, sizes, tuple(is_symbolic)))
    return examples


def _measures(function: Function) -> list[Any]:
    """The example's shapes and numbers."""
    numbers = map(constants.value_of, function.example_numbers)
    pairs = zip(function.arguments, function.example_shapes, strict=True)
    return [next(numbers) if leaf.form is Form.NUMBER else shape for leaf, shape in pairs]


def _traced(
    f: Any, originals: Sequence[Function], new_weights: Callable[[], Weights], taken: set[str]
) -> tuple[Recorder, list[Function]]:
    current = originals[0]

    def subjects(_: Recorder, traced: Callable[..., Any]) -> Iterator[Subject]:
        nonlocal current
        for current in originals:
            yield Subject(current.name, traced, current.parameters, _examples(current), None, True)

    try:
        return record(f, subjects, current.is_torch, new_weights, taken)
    except (RuntimeError, TypeError, ValueError) as error:
        own = signatures.written(f._entries[0]) if type(f) is Program else _declared(f)
        message = f"{_refusal(current, compiler.name_of(f), own)}, which fails: {error}"
        raise ShapeError(message) from None


def _declared(f: Any) -> str:
    """What is known of a signature without a trace."""
    if module_of(f) is f:
        return f"({f.extra_repr()})"
    with suppress(ValueError):
        return str(inspect.signature(f))
    return ""


def _check(call: Call, original: Function, replacement: Function, name: str) -> None:
    if not nests.is_alike(original.returned, replacement.returned) or _results(
        original
    ) != _results(replacement):
        raise locate(ShapeError(_refusal(original, name, signatures.written(replacement))))
    problem = None
    for leaf, new in zip(call.arguments, replacement.arguments, strict=True):
        if new.is_written and not leaf.is_written:
            problem = f"it writes to {leaf.name}, which the original did not"
    if call.relies_on_aliasing:
        problem = "the caller writes to memory that the original's result shares with another array"
    if call.is_differentiated and not replacement.is_differentiable:
        problem = "the caller differentiates it, and it has rules of its own for derivatives"
    if problem:
        raise locate(UnsupportedError(f"cannot replace {call.path!r} by {name}: {problem}"))


def _results(function: Function) -> Sequence[tuple[Any, ...]]:
    """The type of each in the example, or its value if that is known before the code runs."""
    values = Values(function, _measures(function))
    return [
        (
            leaf.dtype,
            [None if extent is None else values.size(extent) for extent in leaf.shape],
            leaf.value and [values[leaf.value.formula]],
        )
        for leaf, *_ in function.results
    ]


def _refusal(original: Function, name: str, signature: str) -> str:
    return (
        f"cannot replace {original.name!r}, as the signatures differ:\n"
        f"  the original is {original.name}{signatures.written(original)}\n"
        f"  the replacement is {name}{signature}"
    )
